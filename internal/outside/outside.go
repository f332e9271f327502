// Package outside lets a test use an example as a stranger would, from a module of its own.
// There the compiler lets it reach nothing internal.
package outside

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const weft = "github.com/weft/weft"

// Go copies an example from the module at root to a new module, and returns a go command there that uses no network.
func Go(t *testing.T, root, example string, args ...string) *exec.Cmd {
	t.Helper()
	if testing.Short() {
		t.Skip("it builds a module")
	}
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	root, err := filepath.Abs(root)
	check(err)
	dir := t.TempDir()
	check(os.CopyFS(dir, os.DirFS(filepath.Join(root, "examples", example))))
	// It takes weft's requirements, which are on this machine already.
	for name, extra := range map[string]string{"go.sum": "", "go.mod": fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", weft, root)} {
		text, err := os.ReadFile(filepath.Join(root, name))
		check(err)
		renamed := strings.Replace(string(text), "module "+weft, "module example.com/"+example, 1)
		check(os.WriteFile(filepath.Join(dir, name), []byte(renamed+extra), 0o600))
	}
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	return cmd
}
