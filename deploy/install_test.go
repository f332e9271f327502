//go:build linux || darwin

package deploy

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/synth"
)

const archiveName = "weft_" + runtime.GOOS + "_" + runtime.GOARCH + ".tar.gz"

// user has an empty home, outside the checkout.
type user struct {
	t    *testing.T
	home string
}

func newUser(t *testing.T) user { return user{t, t.TempDir()} }

func (u user) run(program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = u.home, []string{"HOME=" + u.home, "PATH=" + os.Getenv("PATH"), "WEFT_THREADS=1", "WEFT_WORKER_TIMEOUT=20s"}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (u user) expect(want, program string, args ...string) {
	u.t.Helper()
	if output, err := u.run(program, args...); err != nil || !strings.Contains(output, want) {
		u.t.Fatalf("%s %q: %v, and want %q in:\n%s", program, args, err, want, output)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestInstall(t *testing.T) {
	if _, err := exec.LookPath("make"); err != nil {
		t.Skip("making the archive needs make")
	}
	release := t.TempDir()
	files := http.FileServer(http.Dir(release))
	server := httptest.NewServer(files)
	defer server.Close()
	if output, err := exec.Command("make", "-C", "..", "archive", "ARCHIVE_DIR="+release, "RELEASE_URL="+server.URL).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	script := filepath.Join(release, "install.sh")
	needDownloader := func(t *testing.T) {
		if exec.Command("sh", "-c", "command -v curl").Run() != nil {
			t.Skip("this needs curl")
		}
	}

	t.Run("from a server, weft answers a prompt", func(t *testing.T) {
		needDownloader(t)
		u := newUser(t)
		bin := filepath.Join(u.home, "my programs")
		u.expect("not on your PATH", "sh", script, "--to", bin)
		must(t, synth.Tiny("llama").WriteFile(filepath.Join(u.home, "tiny.gguf")))
		u.expect("answer: 4 tokens", filepath.Join(bin, "coordinator"), "run", "--local", "1", "--model", "./tiny.gguf", "--temperature", "0", "--max-tokens", "4", "hello")
		u.expect("worker version", filepath.Join(bin, "worker"), "--version")
	})

	t.Run("from a folder, it replaces its own programs and no others", func(t *testing.T) {
		u := newUser(t)
		worker := filepath.Join(u.home, "worker")
		must(t, os.WriteFile(worker, []byte("another program"), 0o755))
		if output, err := u.run("sh", script, "--to", u.home, release); err == nil || !strings.Contains(output, "is not weft's") {
			t.Fatalf("%v: %s", err, output)
		}
		if left, _ := os.ReadDir(u.home); len(left) != 1 {
			t.Fatalf("it left %v", left)
		}
		must(t, os.Remove(worker))
		for range 2 {
			u.expect("Installed", "sh", script, "--to", u.home, release)
		}
	})

	for complaint, tamper := range map[string]struct {
		file   string
		change func([]byte) []byte
	}{
		"and should have": {archiveName, func(b []byte) []byte { return append(b, 0) }},
		"has no sum":      {"checksums.txt", func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("weft_"), []byte("other_weft_")) }},
		"cannot get":      {archiveName, nil},
	} {
		t.Run("nothing is installed when it says "+complaint, func(t *testing.T) {
			needDownloader(t)
			original, err := os.ReadFile(filepath.Join(release, tamper.file))
			must(t, err)
			bad := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.URL.Path != "/"+tamper.file:
					files.ServeHTTP(w, r)
				case tamper.change == nil:
					http.NotFound(w, r)
				default:
					_, _ = w.Write(tamper.change(original))
				}
			}))
			defer bad.Close()
			u := newUser(t)
			if output, err := u.run("sh", script, "--to", "bin", bad.URL); err == nil || !strings.Contains(output, complaint) {
				t.Errorf("%v: %s", err, output)
			}
			if left, _ := os.ReadDir(u.home); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		})
	}
}

func TestTheInstallScriptRefusesBadArguments(t *testing.T) {
	script, err := filepath.Abs("install.sh")
	must(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("it sent a request") }))
	defer server.Close()
	for args, complaint := range map[string]string{
		"":        "say where the release is",
		"missing": "neither a folder nor",
		"--to":    "needs a folder",
		"--from":  "no option --from",
		// What looks like a loopback host is only a user's name here.
		strings.Replace(server.URL, "//", "//localhost:1@", 1): "not an https address",
	} {
		output, err := newUser(t).run("sh", append([]string{script}, strings.Fields(args)...)...)
		if err == nil || !strings.Contains(output, complaint) {
			t.Errorf("install.sh %s: %v: %s", args, err, output)
		}
	}
}
