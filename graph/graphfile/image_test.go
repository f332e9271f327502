package graphfile

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
)

func TestTheManualsConvolutionGivesWhatItSays(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference/graph-file.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(manual), "## Images")
	d, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	program, err := devices.Load(d, mustLoad(t, strings.TrimPrefix(strings.Split(section, "```")[1], "yaml")))
	if err != nil {
		t.Fatal(err)
	}
	out, err := program.Run(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := fmt.Sprint(out[0].Shape, out[0].Floats(), out[1].Floats()), "[3 2] [2 1 5 1 -1 1] [2 1 5]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
