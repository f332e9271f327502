package train

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

// Config says what to minimise, and how.
type Config struct {
	// Gradients names the loss, the F32 weights to train, and optionally the
	// only results to hold for the backward pass.
	Gradients graph.Gradients
	// Optimizer must be set. Its zero value, such as AdamW{}, has the usual settings.
	Optimizer Optimizer
	// Steps is the total, counting those in a checkpoint.
	Steps int
	// Batches gives a step's inputs. The losses and gradients of several batches
	// are averaged. It must give the same whenever it is asked for the same step,
	// counted from 0. It may be nil if the graph has no inputs.
	Batches func(step int) ([]cluster.Inputs, error)
	// Progress, if set, is told of each step, and again of one that is repeated.
	Progress func(step int, loss float32)

	// Checkpoint, if set, is a file from which the run resumes if it exists. It
	// is replaced after the last step, and after every CheckpointEvery (0 is 100).
	Checkpoint      string
	CheckpointEvery int
}

// Optimizer is [AdamW] or [LBFGS].
type Optimizer interface {
	start() (method, error)
}

// method is an optimiser at work. Its exported fields are saved in checkpoints.
type method interface {
	name() string
	// slots is how many vectors it has for each parameter, and those that outlast a step.
	slots() (count int, lasting []int)
	// before and after add its nodes on either side of the forward and backward pass.
	before(a *assembly)
	after(a *assembly)
	// step returns errSettled if no step can lower the loss.
	step(ctx context.Context, m *machine, step int, batches []cluster.Inputs) (loss float32, err error)
	// check refuses exported fields that do not fit the settings.
	check() error
}

var errSettled = errors.New("the loss falls no further")

// Result is the end of a run.
type Result struct {
	// Losses has one for each step: before AdamW's update, or after L-BFGS's.
	Losses []float32
	// Parameters has the trained values, by name.
	Parameters map[string]graph.Data
}

// maxSetbacks stops a run that brings down whichever workers it is given to.
const maxSetbacks = 8

// Run trains the parameters of g, which must have no state, and no name that starts
// with "train/". It leaves g as it is. If a worker is lost, it goes on over the
// rest from the last checkpoint, or else from the start. If ctx ends it stops at
// once, and the checkpoint stays whole.
func Run(ctx context.Context, c *cluster.Cluster, g *graph.Graph, cfg Config) (Result, error) {
	if err := cfg.check(); err != nil {
		return Result{}, err
	}
	furthest := 0
	for setbacks := 0; ; setbacks++ {
		r := &run{Config: cfg}
		result, err := r.attempt(ctx, c, g)
		if len(r.losses) > furthest {
			furthest, setbacks = len(r.losses), 0
		}
		if !errors.Is(err, graph.ErrStateLost) || setbacks == maxSetbacks {
			return result, err
		}
	}
}

func (c *Config) check() error {
	switch {
	case c.Optimizer == nil:
		return errors.New("there is no optimiser: set Optimizer to an AdamW or an LBFGS")
	case c.Steps < 1 || c.CheckpointEvery < 0:
		return fmt.Errorf("cannot take %d steps with a checkpoint every %d: both must be positive", c.Steps, c.CheckpointEvery)
	case c.CheckpointEvery == 0:
		c.CheckpointEvery = 100
	}
	if c.Batches == nil {
		c.Batches = func(int) ([]cluster.Inputs, error) { return []cluster.Inputs{nil}, nil }
	}
	return nil
}

// run is training on one set of workers.
type run struct {
	Config
	method  method
	machine *machine
	losses  []float32
	saved   int // the steps in the checkpoint
}

func (r *run) attempt(ctx context.Context, c *cluster.Cluster, g *graph.Graph) (_ Result, err error) {
	if r.method, err = r.Optimizer.start(); err != nil {
		return Result{}, err
	}
	if r.machine, err = newMachine(ctx, c, g, r.Gradients, r.method); err != nil {
		return Result{}, err
	}
	defer r.machine.program.Close()
	if err := r.restore(ctx); err != nil {
		return Result{}, err
	}
	if err := r.steps(ctx); err != nil && !errors.Is(err, errSettled) {
		return Result{}, err
	}
	if err := r.save(ctx); err != nil {
		return Result{}, err
	}
	values, err := r.machine.read(ctx, valueSlot)
	if err != nil {
		return Result{}, err
	}
	result := Result{Losses: r.losses, Parameters: map[string]graph.Data{}}
	for i, p := range r.machine.parameters {
		result.Parameters[p.Name()] = p.Data(nil, values[i])
	}
	return result, nil
}

func (r *run) steps(ctx context.Context) error {
	for step := len(r.losses); step < r.Steps; step++ {
		if err := r.step(ctx, step); err != nil {
			return fmt.Errorf("step %d: %w", step, err)
		}
		if len(r.losses)%r.CheckpointEvery == 0 {
			if err := r.save(ctx); err != nil {
				return err
			}
		}
		if r.Progress != nil {
			r.Progress(step, r.losses[step])
		}
	}
	return nil
}

func (r *run) step(ctx context.Context, step int) error {
	batches, err := r.Batches(step)
	if err != nil {
		return err
	}
	if len(batches) == 0 {
		return errors.New("there are no batches: give at least one")
	}
	loss, err := r.method.step(ctx, r.machine, step, batches)
	if err != nil {
		return err
	}
	if !finite(float64(loss)) {
		return notFinite("the loss")
	}
	r.losses = append(r.losses, loss)
	return nil
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

func notFinite(what string) error {
	return fmt.Errorf("%s is not a finite number: check the batches, lower the rate or clip the gradient", what)
}
