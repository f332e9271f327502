package train

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
)

const (
	victimVariable = "WEFT_TEST_VICTIM_CHECKPOINT"
	stepLine       = "finished a step"
)

// The test starts itself again as the victim, which saves after every step so
// that a kill is likely to find it writing.
func TestAKilledRunResumesToTheSameResult(t *testing.T) {
	c, _ := join(t, 2)
	eachOptimizer(t, func(t *testing.T, o Optimizer) {
		g, cfg := network(t, o, 60)
		if path := os.Getenv(victimVariable); path != "" {
			cfg.Checkpoint, cfg.CheckpointEvery = path, 1
			cfg.Progress = func(step int, _ float32) {
				if fmt.Println(stepLine); step == cfg.Steps-2 {
					_, _ = os.Stdin.Read([]byte{0}) // it must not finish, however late the kill
				}
			}
			train(t, c, g, cfg)
			return
		}
		want := train(t, c, g, cfg)
		cfg.Checkpoint = filepath.Join(t.TempDir(), "run.gguf")
		killAfter(t, cfg.Checkpoint, 7)
		var taken []int
		cfg.Progress = func(step int, _ float32) { taken = append(taken, step) }
		if got := train(t, c, g, cfg); !reflect.DeepEqual(got, want) {
			t.Errorf("the losses are %v, want %v", got.Losses, want.Losses)
		}
		if len(taken) == 0 || taken[0] < 7 {
			t.Errorf("it took the steps %v", taken)
		}
	})
}

func killAfter(t *testing.T, checkpoint string, steps int) {
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
	victim.Env = append(os.Environ(), victimVariable+"="+checkpoint)
	_, err := victim.StdinPipe()
	must(t, err)
	out, err := victim.StdoutPipe()
	must(t, err)
	must(t, victim.Start())
	for lines := bufio.NewScanner(out); steps > 0 && lines.Scan(); steps-- {
		if lines.Text() != stepLine {
			t.Error(lines.Text())
		}
	}
	must(t, victim.Process.Kill())
	if victim.Wait() == nil {
		t.Fatal("the victim finished")
	}
}

func TestALostWorkerCostsOnlyTheStepsSinceTheCheckpoint(t *testing.T) {
	eachOptimizer(t, func(t *testing.T, o Optimizer) {
		t.Parallel()
		c, stops := join(t, 2)
		g, cfg := network(t, o, 8)
		want := train(t, c, g, cfg)
		var taken []int
		cfg.Checkpoint, cfg.CheckpointEvery = filepath.Join(t.TempDir(), "run.gguf"), 4
		cfg.Progress = func(step int, _ float32) {
			if taken = append(taken, step); step == 5 {
				stops[1]()
			}
		}
		if got := train(t, c, g, cfg); !reflect.DeepEqual(got, want) {
			t.Errorf("the losses are %v, want %v", got.Losses, want.Losses)
		}
		if want := []int{0, 1, 2, 3, 4, 5, 4, 5, 6, 7}; !slices.Equal(taken, want) {
			t.Errorf("it took the steps %v, want %v", taken, want)
		}
	})
}

// golden reads the checkpoint that release 5a940c8 wrote after five steps of network.
func golden(t testing.TB, optimizer string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", "v1", optimizer+".gguf"))
	must(t, err)
	return data
}

func place(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "run.gguf")
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestACheckpointOfVersion1StillResumes(t *testing.T) {
	c, _ := join(t, 1)
	eachOptimizer(t, func(t *testing.T, o Optimizer) {
		g, cfg := network(t, o, 8)
		want := train(t, c, g, cfg)
		cfg.Checkpoint = place(t, golden(t, strings.ToLower(reflect.TypeOf(o).Name())))
		cfg.Progress = func(step int, _ float32) {
			if step < 5 {
				t.Errorf("it repeats step %d", step)
			}
		}
		wantClose(t, "the losses", train(t, c, g, cfg).Losses, want.Losses, 1e-4) // another CPU rounds differently
	})
}

func TestAnUnusableCheckpointIsRefusedAndLeftAlone(t *testing.T) {
	c, _ := join(t, 1)
	good := golden(t, "adamw")
	flipped := slices.Clone(good)
	flipped[len(good)/2] ^= 1
	refused := func(want string, data []byte, change func(*Config)) {
		g, cfg := network(t, AdamW{}, 8)
		cfg.Checkpoint = place(t, data)
		if change != nil {
			change(&cfg)
		}
		_, err := Run(t.Context(), c, g, cfg)
		wantError(t, err, want)
		if after, _ := os.ReadFile(cfg.Checkpoint); !bytes.Equal(after, data) {
			t.Errorf("%s: the file has changed", want)
		}
	}
	refused("its checksum", flipped, nil)
	refused("damaged", good[:len(good)/2], nil)
	refused("not a checkpoint", []byte("some notes"), nil)
	refused("it has version 2", bytes.Replace(good, []byte("version\x04\x00\x00\x00\x01"), []byte("version\x04\x00\x00\x00\x02"), 1), nil)
	refused(`saved by "AdamW"`, good, func(c *Config) { c.Optimizer = LBFGS{} })
	refused(`no parameter "frozen0"`, good, func(c *Config) { c.Gradients.Of[0] = "frozen0" })
	refused("does not train", good, func(c *Config) { c.Gradients.Of = c.Gradients.Of[1:] })
	refused("is not a finite number", good, func(c *Config) {
		c.Steps, c.Optimizer = 6, AdamW{Rate: 1e300} // the loss is still finite when the update overflows
	})
}

func FuzzReadingACheckpointNeverPanics(f *testing.F) {
	f.Add(golden(f, "adamw"))
	f.Add(golden(f, "lbfgs"))
	g, cfg := network(f, AdamW{}, 1)
	var parameters []*graph.Node
	for _, name := range cfg.Gradients.Of {
		parameters = append(parameters, g.Lookup(name))
	}
	f.Fuzz(func(_ *testing.T, data []byte) {
		c, err := readCheckpoint(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			return
		}
		_ = c.verify() // it goes on regardless, as it would after a forged checksum
		_, _ = c.recall(&adamW{}, parameters)
		o := &lbfgs{places: 4}
		if _, err := c.recall(o, parameters); err == nil {
			o.direction()
		}
	})
}
