package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/graphtest"
	"github.com/weft/weft/split"
)

// These heads do not divide evenly among the workers.
var mixerSizes = graphtest.Sizes{Width: 64, HeadSize: 32, Heads: 21, KeyHeads: 7}

// mixerSteps holds the first position and the rows of each run.
var mixerSteps = [][2]int{{0, 7}, {7, 1}, {8, 3}}

// mixerStack also returns the result of each step on one device.
func mixerStack(t *testing.T, mixer string) (g *graph.Graph, want [][]float32) {
	t.Helper()
	g, device := must(graphtest.Stack(mixer, mixerSizes, 4, rand.New(rand.NewPCG(1, 2)))), must(cpu.New(cpu.Options{Threads: 1}))
	defer device.Close()
	alone := must(devices.Load(device, g))
	for _, step := range mixerSteps {
		want = append(want, must(alone.Run(t.Context(), graphtest.Inputs(mixerSizes, step[0], step[1])))[0].Floats())
	}
	return g, want
}

func runStep(t *testing.T, p *cluster.Program, step int) ([]float32, error) {
	t.Helper()
	out, err := p.Run(t.Context(), graphtest.Inputs(mixerSizes, mixerSteps[step][0], mixerSteps[step][1]))
	if err != nil {
		return nil, err
	}
	return out[0].Floats(), nil
}

func TestEachMixerAgreesWithOneDeviceWhenTensorsAreShared(t *testing.T) {
	workers := startWorkers(t, 10, 1)
	for _, count := range []int{2, 3, 10} { // ten are two teams
		c := joinWith(t, byTensors, workers[:count]...)
		for _, mixer := range graphtest.Mixers() {
			t.Run(fmt.Sprint(mixer, " on ", count), func(t *testing.T) {
				g, want := mixerStack(t, mixer)
				p := must(c.Compile(t.Context(), g))
				defer p.Close()
				if plan := p.Plan(); plan.Parallel != split.Tensor || len(plan.Parts) <= count*2/3 {
					t.Errorf("%d workers take part, by %s", len(plan.Parts), plan.Parallel)
				}
				for step := range mixerSteps {
					requireClose(t, must(runStep(t, p, step)), want[step], 1e-3)
				}
			})
		}
	}
}

func TestEachMixerKeepsItsBitsThroughADrainAndALoss(t *testing.T) {
	for _, mixer := range []string{"delta", "latent", "shared cache"} {
		t.Run(mixer, func(t *testing.T) {
			g, want := mixerStack(t, mixer)
			workers := startWorkers(t, 3, 1)
			p := must(join(t, workers...).Compile(t.Context(), g))
			defer p.Close()
			check := func(step int) {
				if !slices.Equal(must(runStep(t, p, step)), want[step]) {
					t.Errorf("step %d differs", step)
				}
			}
			check(0)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			workers[0].Drain(ctx)
			check(1) // the state has moved
			workers[1].stop()
			if _, err := runStep(t, p, 2); !errors.Is(err, graph.ErrStateLost) {
				t.Fatalf("after a loss: %v", err)
			}
			for step := range mixerSteps {
				check(step)
			}
		})
	}
}

func TestRecurrentStateIsRebuiltWhenItsSharesChange(t *testing.T) {
	g, want := mixerStack(t, "tiled delta")
	workers := startWorkers(t, 3, 1)
	p := must(joinWith(t, byTensors, workers...).Compile(t.Context(), g))
	defer p.Close()
	must(runStep(t, p, 0))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	workers[1].Drain(ctx)
	if _, err := runStep(t, p, 1); !errors.Is(err, graph.ErrStateLost) {
		t.Fatalf("after a drain: %v", err)
	}
	for step := range mixerSteps {
		requireClose(t, must(runStep(t, p, step)), want[step], 1e-3)
	}
}
