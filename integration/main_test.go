//go:build integration && linux

package integration

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/weft/weft/rpc"
)

var driverName = flag.String("driver", "", "docker or namespaces (default docker if an engine answers)")

var (
	// shared is a folder that every host can read, at this same path.
	shared  string
	keyFile string
	// unavailable is why no driver can run here.
	unavailable error
)

func TestMain(m *testing.M) {
	// Scenarios mostly wait for heartbeats, so more can run than there are cores.
	_ = flag.Set("test.parallel", "8")
	flag.Parse()
	if err := setUpAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func setUpAndRun(m *testing.M) (err error) {
	if shared, err = os.MkdirTemp("", "weft-integration-"); err != nil {
		return err
	}
	defer os.RemoveAll(shared)
	if err := goBuild(filepath.Join(shared, "bin"), "../cmd/worker", "../cmd/coordinator"); err != nil {
		return err
	}
	if keyFile, err = writeKey("key"); err != nil {
		return err
	}
	chosen := *driverName != ""
	if !chosen {
		if *driverName = "namespaces"; exec.Command("docker", "info").Run() == nil {
			*driverName = "docker"
		}
	}
	switch *driverName {
	case "docker":
		unavailable = buildImage()
		defer removeImage()
	case "namespaces":
		unavailable = checkNamespaces()
	default:
		return fmt.Errorf("unknown driver %q: use docker or namespaces", *driverName)
	}
	if chosen && unavailable != nil {
		return unavailable
	}
	m.Run() // TestMain's caller exits with its result
	return nil
}

func goBuild(dir string, packages ...string) error {
	build := exec.Command("go", append([]string{"build", "-o", dir + "/"}, packages...)...)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	return execute(build)
}

func writeKey(name string) (string, error) {
	path := filepath.Join(shared, name)
	text, err := rpc.NewKey().MarshalText()
	return path, errors.Join(err, os.WriteFile(path, text, 0o600))
}

// execute runs a command, and puts its output in any error.
func execute(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
