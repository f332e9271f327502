package worker_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// In a module of its own, the compiler lets the example reach nothing internal.
func TestAnotherModuleCanAddADevice(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds a module")
	}
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const weft = "github.com/weft/weft"
	root, err := filepath.Abs("..")
	check(err)
	dir := t.TempDir()
	check(os.CopyFS(dir, os.DirFS(filepath.Join(root, "examples", "own-device"))))
	// It takes weft's requirements, which are on this machine already.
	for name, extra := range map[string]string{"go.sum": "", "go.mod": fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", weft, root)} {
		text, err := os.ReadFile(filepath.Join(root, name))
		check(err)
		renamed := strings.Replace(string(text), "module "+weft, "module example.com/abacus", 1)
		check(os.WriteFile(filepath.Join(dir, name), []byte(renamed+extra), 0o600))
	}
	cmd := exec.CommandContext(t.Context(), "go", "test", "-v", ".")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	out, err := cmd.CombinedOutput()
	for _, passed := range []string{"TestTheDeviceKeepsTheContract/add", "TestTheDeviceKeepsTheContract/contract/", "TestTheDeviceComputesInACluster"} {
		if err != nil || !strings.Contains(string(out), "--- PASS: "+passed) {
			t.Fatalf("%s did not pass (%v):\n%s", passed, err, out)
		}
	}
}
