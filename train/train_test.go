package train

import (
	"context"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

func TestTheResultDependsNeitherOnTheWorkersNorOnWhatIsKept(t *testing.T) {
	one, _ := join(t, 1)
	two, _ := join(t, 2)
	eachOptimizer(t, func(t *testing.T, o Optimizer) {
		g, cfg := network(t, o, 30)
		want := train(t, one, g, cfg)
		if want.Losses[29] > want.Losses[0]/2 {
			t.Errorf("the loss hardly falls: %v", want.Losses)
		}
		cfg.Gradients.Keep = []string{"layer1", "layer3"}
		if got := train(t, two, g, cfg); !reflect.DeepEqual(got, want) {
			t.Errorf("the losses are %v, want %v", got.Losses, want.Losses)
		}
	})
}

func TestParametersAndTheOptimisersMemoryStayOnTheirWorkers(t *testing.T) {
	c, _ := join(t, 2)
	eachOptimizer(t, func(t *testing.T, o Optimizer) {
		g, cfg := network(t, o, 1)
		cfg.Gradients.Keep = []string{"layer0", "layer2"}
		method, err := o.start()
		must(t, err)
		m, err := newMachine(t.Context(), c, g, cfg.Gradients, method)
		must(t, err)
		defer m.program.Close()
		plan := m.program.Plan()
		var weights, state int64
		for _, part := range plan.Parts {
			if weights, state = weights+part.WeightBytes, state+part.StateBytes; part.StateBytes == 0 {
				t.Errorf("%s has no parameters", part.Device)
			}
		}
		if size := int64(4 * width * width * layers); len(plan.Parts) != 2 || weights != size || state != size*int64(m.slots) {
			t.Errorf("%d workers hold %d bytes of weights and %d of state: want one copy of each, over two", len(plan.Parts), weights, state)
		}
		for _, transfer := range plan.Transfers {
			n := transfer.Node
			onRequest := strings.HasPrefix(n.Name(), loadOf) || strings.HasPrefix(n.Name(), saveOf)
			activation := n.Shape()[0].Max() == mostRows || n.Shape()[1].Max() == mostRows
			if !onRequest && !activation && n.MaxBytes() >= 4*width*width {
				t.Errorf("%s, of the shape %s, is sent in each step", n, n.Shape())
			}
		}
	})
}

func TestAccumulatedBatchesEqualOneLargeBatch(t *testing.T) {
	c, _ := join(t, 1)
	eachOptimizer(t, func(t *testing.T, o Optimizer) {
		g, cfg := network(t, o, 5)
		x := noise(7, width*12, 1)
		cfg.Batches = func(int) ([]cluster.Inputs, error) { return []cluster.Inputs{batch(x)}, nil }
		want := train(t, c, g, cfg)
		cfg.Batches = func(int) ([]cluster.Inputs, error) {
			return []cluster.Inputs{batch(x[:4*width]), batch(x[4*width : 8*width]), batch(x[8*width:])}, nil
		}
		got := train(t, c, g, cfg)
		wantClose(t, "the losses", got.Losses, want.Losses, 1e-5)
		wantClose(t, "a parameter", got.Parameters["trained0"].Floats(), want.Parameters["trained0"].Floats(), 1e-5)
	})
}

func TestAdamWFollowsItsFormula(t *testing.T) {
	c, _ := join(t, 1)
	b := graph.NewBuilder()
	vector, matrix := b.Constant("v", graph.Floats([]float32{3})), b.Constant("m", graph.Floats([]float32{-1, 0.5}, 1, 2))
	g := finish(t, b, vector.Mul(vector).Add(matrix.Mul(matrix).Transpose().Sum()))
	o := AdamW{Rate: 0.3, Beta1: 0.8, Beta2: 0.95, Epsilon: 0.01, Decay: 0.2, Clip: 4, Schedule: func(step int) float64 { return 1 / float64(1+step/4) }}
	result := train(t, c, g, Config{Gradients: graph.Gradients{Loss: "loss", Of: []string{"v", "m"}}, Optimizer: o, Steps: 12})

	x, mean, square := [3]float64{3, -1, 0.5}, [3]float64{}, [3]float64{}
	for step := range 12 {
		clip, rate, count := min(1, o.Clip/(2*math.Sqrt(x[0]*x[0]+x[1]*x[1]+x[2]*x[2]))), o.Rate*o.Schedule(step), float64(step+1)
		for i := range x {
			g := 2 * x[i] * clip
			mean[i], square[i] = o.Beta1*mean[i]+(1-o.Beta1)*g, o.Beta2*square[i]+(1-o.Beta2)*g*g
			if i > 0 {
				x[i] *= 1 - rate*o.Decay
			}
			x[i] -= rate * mean[i] / (1 - math.Pow(o.Beta1, count)) / (math.Sqrt(square[i]/(1-math.Pow(o.Beta2, count))) + o.Epsilon)
		}
	}
	got := append(result.Parameters["v"].Floats(), result.Parameters["m"].Floats()...)
	wantClose(t, "the parameters", got, []float32{float32(x[0]), float32(x[1]), float32(x[2])}, 1e-5)
}

func minimise(t *testing.T, start []float32, steps int, f func(x *graph.Tensor) *graph.Tensor) Result {
	c, _ := join(t, 1)
	b := graph.NewBuilder()
	g := finish(t, b, f(b.Constant("x", graph.Floats(start))))
	return train(t, c, g, Config{Gradients: graph.Gradients{Loss: "loss", Of: []string{"x"}}, Optimizer: LBFGS{}, Steps: steps})
}

func TestLBFGSSolvesRosenbrocksFunctionInTenDimensions(t *testing.T) {
	result := minimise(t, []float32{-1.2, 1, -1.2, 1, -1.2, 1, -1.2, 1, -1.2, 1}, 500, func(x *graph.Tensor) *graph.Tensor {
		head := x.Slice(0, 0, 9)
		along, across := head.Scale(-1, 1), x.Slice(0, 1, 9).Sub(head.Mul(head)).Scale(10, 0)
		return along.Mul(along).Add(across.Mul(across)).Sum()
	})
	t.Logf("a loss of %g after %d steps", result.Losses[len(result.Losses)-1], len(result.Losses))
	wantClose(t, "the minimum", result.Parameters["x"].Floats(), []float32{1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, 1e-4)
	if len(result.Losses) > 120 {
		t.Error("it should have settled within 120 steps")
	}
}

func TestLBFGSStepsBackFromWhereTheLossIsNotANumber(t *testing.T) {
	result := minimise(t, []float32{0.5}, 50, func(x *graph.Tensor) *graph.Tensor { return x.Scale(5, 0).Sub(x.Sqrt()) })
	wantClose(t, "the minimum", result.Parameters["x"].Floats(), []float32{0.01}, 1e-4)
}

func TestLBFGSTakesNoStepFromAMinimum(t *testing.T) {
	if result := minimise(t, []float32{0}, 9, func(x *graph.Tensor) *graph.Tensor { return x.Mul(x) }); len(result.Losses) != 0 {
		t.Errorf("the losses are %v", result.Losses)
	}
}

func TestTheLineSearchEndsOnAPointThatMeetsTheStrongWolfeConditions(t *testing.T) {
	for _, bottom := range []float64{1e-6, 0.02, 0.51, 1, 30, 1e5} {
		at := func(d float64) point { u := d/bottom - 1; return point{d, u * u * u * u, 4 * u * u * u / bottom} }
		last := at(0) // which is too steep
		must(t, lineSearch(at(0), func(d float64) (point, error) { last = at(d); return last, nil }))
		if last.loss > 1+leastFall*last.distance*at(0).slope || math.Abs(last.slope) > -mostSlope*at(0).slope {
			t.Errorf("with the minimum at %g, it ends on %+v", bottom, last)
		}
	}
}

func TestCancellingStopsARun(t *testing.T) {
	c, _ := join(t, 1)
	g, cfg := network(t, AdamW{}, math.MaxInt)
	ctx, cancel := context.WithCancel(t.Context())
	cfg.Progress = func(int, float32) { cancel() }
	if _, err := Run(ctx, c, g, cfg); !errors.Is(err, context.Canceled) {
		t.Errorf("got the error %v", err)
	}
}

func TestMistakesAreRefusedWithTheirCause(t *testing.T) {
	c, _ := join(t, 1)
	giving := func(batches ...cluster.Inputs) func(*Config) {
		return func(c *Config) { c.Batches = func(int) ([]cluster.Inputs, error) { return batches, nil } }
	}
	for want, spoil := range map[string]func(*Config){
		"there is no optimiser":           func(c *Config) { c.Optimizer = nil },
		"cannot take 0 steps":             func(c *Config) { c.Steps = 0 },
		"the betas below 1":               func(c *Config) { c.Optimizer = AdamW{Beta2: 1} },
		"must be finite":                  func(c *Config) { c.Optimizer = AdamW{Rate: math.NaN()} },
		"a history of -1":                 func(c *Config) { c.Optimizer = LBFGS{History: -1} },
		`cannot train "x"`:                func(c *Config) { c.Gradients.Of = []string{"x"} },
		"named twice":                     func(c *Config) { c.Gradients.Of = []string{"trained0", "trained0"} },
		"name at least one":               func(c *Config) { c.Gradients.Of = nil },
		`no output "cost"`:                func(c *Config) { c.Gradients.Loss = "cost" },
		"cannot save a checkpoint":        func(c *Config) { c.Checkpoint = t.TempDir() + "/absent/run" },
		"there are no batches":            giving(),
		`step 0: input "x" is missing`:    giving(nil),
		"the loss is not a finite number": giving(batch(noise(0, width, math.NaN()))),
	} {
		g, cfg := network(t, AdamW{}, 1)
		spoil(&cfg)
		_, err := Run(t.Context(), c, g, cfg)
		wantError(t, err, want)
	}
}
