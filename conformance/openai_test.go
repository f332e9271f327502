//go:build conformance

package conformance

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

const apiKey = "a-key-for-tests"

// serveOnTwoWorkers starts the real program, and returns its URL.
func serveOnTwoWorkers(t *testing.T, models ...string) string {
	t.Helper()
	return serveWith(t, apiKey, "--more-models", strings.Join(models, ","))
}

func serveWith(t *testing.T, key string, flags ...string) string {
	t.Helper()
	must(t, buildCoordinator())
	cmd := exec.CommandContext(t.Context(), filepath.Join(scratch, "coordinator"), "serve", "--json", "--local", "2", "--threads", "1",
		"--parallel", "layers", "--worker-timeout", "30s", "--listen", "127.0.0.1:0", "--cache-dir", t.TempDir())
	cmd.Args = append(cmd.Args, flags...)
	cmd.Env = append(os.Environ(), "WEFT_API_KEY="+key, "XDG_CONFIG_HOME="+scratch) // away from the user's saved cluster
	stderr, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	log := bufio.NewReader(stderr)
	var copying sync.WaitGroup
	t.Cleanup(func() { copying.Wait(); _ = cmd.Wait() }) // it was killed as the test ended
	for {
		line, err := log.ReadBytes('\n')
		var ready struct{ URL string }
		if json.Unmarshal(line, &ready) == nil && ready.URL != "" {
			copying.Go(func() { _, _ = io.Copy(t.Output(), log) })
			return ready.URL
		}
		t.Logf("%s", line)
		must(t, err)
	}
}

func TestTheOfficialPythonClient(t *testing.T) {
	const embedder = "sentence-transformers/all-MiniLM-L6-v2"
	python := supplied(t, "CONFORMANCE_PYTHON")
	out, _, err := run(t.Context(), python, "openai_client.py", serveOnTwoWorkers(t, smolLM2, embedder)+"/v1", apiKey, smolLM2, embedder)
	must(t, err)
	t.Logf("%s", out)
}
