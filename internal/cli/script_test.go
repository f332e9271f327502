package cli_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/cli/coordinator"
	"github.com/weft/weft/internal/cli/daemon"
	"github.com/weft/weft/internal/format/npy"
	"github.com/weft/weft/internal/llm/synth"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"coordinator": func() { os.Exit(coordinator.Main()) },
		"worker":      func() { os.Exit(daemon.Main()) },
	})
}

func writeModel(t *testing.T) string { return writeSeededModel(t, 0) }

func writeSeededModel(t *testing.T, seed uint64) string {
	t.Helper()
	spec, path := synth.Tiny("llama"), filepath.Join(t.TempDir(), "tiny.gguf")
	spec.Layers, spec.Mix, spec.Seed = 4, "Q8_0", spec.Seed+seed
	if err := spec.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	return path
}

// scriptSetup gives each script the variables, a model, a home of its own, and a
// hub that is down: nothing listens on its loopback port any more.
func scriptSetup(t *testing.T, variables map[string]string) func(*testscript.Env) error {
	t.Helper()
	model, down := writeModel(t), httptest.NewServer(http.NotFoundHandler())
	down.Close()
	return func(env *testscript.Env) error {
		home := filepath.Join(env.WorkDir, "home")
		for name, value := range map[string]string{
			"MODEL": model, "HOME": home, "LocalAppData": home, "AppData": home,
			"OLLAMA_MODELS": filepath.Join(home, "ollama"),
			"HF_ENDPOINT":   down.URL, "WEFT_THREADS": "1", "WEFT_WORKER_TIMEOUT": "20s",
			"WEFT_CACHE_SIZE": "1GiB", // by default a disk that is nearly full caches nothing
		} {
			env.Setenv(name, value)
		}
		for name, value := range variables {
			env.Setenv(name, value)
		}
		return nil
	}
}

func TestScripts(t *testing.T) {
	examples, err := filepath.Abs("../../examples")
	if err != nil {
		t.Fatal(err)
	}
	setup := scriptSetup(t, map[string]string{"EXAMPLES": examples})
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			if err := setup(env); err != nil {
				return err
			}
			return npy.WriteFile(filepath.Join(env.WorkDir, "x.npy"), graph.Floats([]float32{1, -2, 3, -4}, 2, 2))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"await": await, "truncate": truncate},
	})
}

// await NAME PATTERN FILE waits for a match in a file, and sets $NAME to its group.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[1])
	var text []byte
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		text, _ = os.ReadFile(ts.MkAbs(args[2]))
		if match := pattern.FindSubmatch(text); match != nil {
			ts.Setenv(args[0], string(match[1]))
			return
		}
	}
	ts.Fatalf("no match for %s in:\n%s", pattern, text)
}

// truncate FILE BYTES takes that many bytes off a file's end.
func truncate(ts *testscript.TestScript, _ bool, args []string) {
	cut, err := strconv.ParseInt(args[1], 10, 64)
	ts.Check(err)
	info, err := os.Stat(ts.MkAbs(args[0]))
	ts.Check(err)
	ts.Check(os.Truncate(ts.MkAbs(args[0]), info.Size()-cut))
}
