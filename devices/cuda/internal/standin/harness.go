//go:build cuda && linux && amd64

package standin

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// Install builds the stand-in for the shipped kernels, and returns its folder.
func Install(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	modules, err := Shipped()
	if err == nil {
		err = Build(dir, modules)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// Exec runs a program on the stand-in and returns its output. It fails the test
// if the program fails, or the stand-in complains in it or in a child of it.
func Exec(t *testing.T, settings, program string, args ...string) string {
	t.Helper()
	command := exec.Command(program, args...)
	command.Env = Environ(Install(t), settings)
	output, err := command.CombinedOutput()
	if err != nil || bytes.Contains(output, []byte("stand-in: ")) {
		t.Fatalf("%s on the stand-in (%s): %v\n%s", program, settings, err, output)
	}
	return string(output)
}

// Test runs body on the stand-in, in a process of its own because a process loads
// its driver once. Afterwards nothing may be left on any device.
func Test(t *testing.T, settings string, body func(t *testing.T)) {
	t.Helper()
	if !Active() {
		only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
		if output := Exec(t, settings, os.Args[0], "-test.v", "-test.run", only); !strings.Contains(output, "--- PASS: "+t.Name()) {
			t.Fatalf("the test did not run:\n%s", output)
		}
		return
	}
	t.Cleanup(func() {
		if left := Live(); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	body(t)
}

// Live counts what is allocated now, by kind.
func Live() map[string]int64 {
	live := map[string]int64{}
	for name, count := range Counts() {
		if kind, ok := strings.CutPrefix(name, "live:"); ok && count > 0 {
			live[kind] = count
		}
	}
	return live
}
