package main

import (
	"bufio"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices/devicetest"
	"github.com/weft/weft/graph"
)

func TestMain(m *testing.M) {
	if os.Getenv("OWN_DEVICE_WORKER") != "" {
		main()
	}
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheDeviceKeepsTheContract(t *testing.T) { devicetest.Run(t, new(abacus)) }

// startWorker runs this program, and returns the address that it logs.
func startWorker(t *testing.T) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "--listen", "127.0.0.1:0", "--devices", "cpu", "--threads", "1", "--cache-dir", t.TempDir(), "--mdns=false")
	cmd.Env = append(os.Environ(), "OWN_DEVICE_WORKER=1")
	log, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's end kills it
	ready := regexp.MustCompile(`msg=ready .*address=(\S+)`)
	for lines := bufio.NewScanner(log); lines.Scan(); t.Log(lines.Text()) {
		if match := ready.FindStringSubmatch(lines.Text()); match != nil {
			return match[1]
		}
	}
	t.Fatal("the worker did not start")
	return ""
}

func TestTheDeviceComputesInACluster(t *testing.T) {
	// With no key given, both processes use one that is made in this home.
	home := t.TempDir()
	for _, name := range []string{"XDG_CONFIG_HOME", "HOME", "AppData"} {
		t.Setenv(name, home)
	}
	c, err := cluster.Join(t.Context(), cluster.Config{Join: []string{startWorker(t)}, Timeout: time.Minute})
	check(t, err)
	defer c.Close()
	b := graph.NewBuilder()
	x := b.Input("x", graph.F32, 2)
	b.Output("y", x.On("abacus").Add(x).On("").ReLU())
	g, err := b.Build()
	check(t, err)
	program, err := c.Compile(t.Context(), g)
	check(t, err)
	out, err := program.Run(t.Context(), cluster.Inputs{"x": graph.Floats([]float32{-1, 2})})
	check(t, err)
	if parts := program.Plan().Parts; !slices.Equal(out[0].Floats(), []float32{0, 4}) || len(parts) != 2 || parts[0].Device.Kind != "abacus" {
		t.Errorf("got %v from %d devices", out[0].Floats(), len(parts))
	}
}
