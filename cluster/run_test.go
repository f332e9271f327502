package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/graph/graphfile"
)

func compileExample(t *testing.T, c *cluster.Cluster) *cluster.Program {
	t.Helper()
	g, files, err := graphfile.Load("../examples/two-workers.yaml")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = files.Close() })
	p, err := c.Compile(t.Context(), g)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func requireEmpty(t *testing.T, workers ...testWorker) {
	t.Helper()
	for _, w := range workers {
		if s := w.Stats(); s.UsedBytes != 0 || s.Buffers != 0 || s.Plans != 0 {
			t.Errorf("%s still holds %+v", w.Name(), s)
		}
	}
}

func TestIndependentSplitsRunAtOnceAndAnswerInOrder(t *testing.T) {
	// The first worker cannot finish before the second, nor the second start before the first.
	firstBegan, secondEnded := make(chan struct{}), make(chan struct{})
	first := startWorker(t, 0, 1, func(_ context.Context, compute func() error) error {
		close(firstBegan)
		<-secondEnded
		return compute()
	})
	second := startWorker(t, 1, 1, func(_ context.Context, compute func() error) error {
		<-firstBegan
		defer close(secondEnded)
		return compute()
	})
	out, err := compileExample(t, join(t, first, second)).Run(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(out[0].Floats(), out[1].Floats()); got != "[5 7 9] [11 22]" {
		t.Errorf("got %s", got)
	}
}

func TestOneFailureCancelsTheOtherSplitAndIsToldOnce(t *testing.T) {
	var cancelled atomic.Bool
	waiting := startWorker(t, 0, 1, func(ctx context.Context, _ func() error) error {
		<-ctx.Done()
		cancelled.Store(true)
		return ctx.Err()
	})
	failing := startWorker(t, 1, 1, func(context.Context, func() error) error { return errors.New("the kernel broke") })
	p := compileExample(t, join(t, waiting, failing))
	if waiting.Stats().UsedBytes == 0 || failing.Stats().UsedBytes == 0 {
		t.Fatal("a worker holds nothing before the run")
	}
	_, err := p.Run(t.Context(), nil)
	if err == nil || err.Error() != "worker w1: cpu: the kernel broke" || !cancelled.Load() {
		t.Errorf("the error is %v, and the other split was cancelled: %v", err, cancelled.Load())
	}
	p.Close()
	requireEmpty(t, waiting, failing)
}

// lookup picks rows on one worker and doubles them on the other.
func lookup() *graph.Builder {
	b := graph.NewBuilder()
	table := b.On("#0").Constant("table", graph.Floats([]float32{1, 2, 3}, 1, 3))
	b.Output("y", table.GetRows(b.Input("ids", graph.I32, b.Param("rows", 4))).On("#1").Scale(2, 0))
	return b
}

func ids(values ...int32) cluster.Inputs { return cluster.Inputs{"ids": graph.Ints(values)} }

func TestAProgramWorksAfterARunFails(t *testing.T) {
	p := compile(t, join(t, startWorkers(t, 2, 1)...), lookup())
	if _, err := p.Run(t.Context(), ids(7)); !errors.Is(err, devices.ErrIndex) || !strings.Contains(err.Error(), "worker w0") {
		t.Errorf("with a wrong index: %v", err)
	}
	if _, err := p.Run(t.Context(), ids(0, 0, 0, 0, 0)); err == nil {
		t.Error("an input past its maximum was taken")
	}
	for want, in := range map[string]cluster.Inputs{"[6 2]": ids(2, 0), "[]": ids()} {
		if out, err := p.Run(t.Context(), in); err != nil || fmt.Sprint(out[0].Floats()) != want {
			t.Errorf("got %v, %v, want %s", out, err, want)
		}
	}
}

func TestCancellingARunAbortsItOnTheWorkers(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var once sync.Once
	slow := startWorker(t, 0, 1, func(run context.Context, compute func() error) error {
		once.Do(func() { cancel(); <-run.Done() })
		return compute()
	})
	p := compile(t, join(t, slow, startWorker(t, 1, 1, nil)), lookup())
	if _, err := p.Run(ctx, ids(1)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if out, err := p.Run(t.Context(), ids(1)); err != nil || out[0].Floats()[0] != 4 {
		t.Errorf("the next run gave %v, %v", out, err)
	}
}

// accumulator adds its input to a sum in state, on each of two workers in turn.
func accumulator() *graph.Builder {
	b := graph.NewBuilder()
	x := b.Input("x", graph.F32, 1)
	for i := range 2 {
		sum := b.State(fmt.Sprint("sum", i), graph.F32, 1)
		x = sum.SetRows(sum.Add(x), b.Constant(fmt.Sprint("row", i), graph.Ints([]int32{0}))).Scale(1, 0)
	}
	b.Output("y", x)
	return b
}

func add(t *testing.T, p *cluster.Program) (float32, error) {
	out, err := p.Run(t.Context(), cluster.Inputs{"x": vector(1)})
	if err != nil {
		return 0, err
	}
	return out[0].Floats()[0], nil
}

func TestRunsTakeEffectInTheOrderThatTheyStart(t *testing.T) {
	p := compile(t, join(t, startWorkers(t, 2, 1)...), accumulator())
	if len(p.Plan().Parts) != 2 {
		t.Fatal("the sums are on one worker")
	}
	runs := make([]*cluster.Run, 200) // more than may be in flight
	for i := range runs {
		runs[i] = p.Start(t.Context(), cluster.Inputs{"x": vector(1)})
	}
	for i, r := range slices.Backward(runs) {
		if out, err := r.Wait(); err != nil || out[0].Floats()[0] != float32((i+1)*(i+2)/2) {
			t.Fatalf("run %d gave %v, %v", i, out, err)
		}
	}
}

func TestCoordinatorsShareWorkersAndNotState(t *testing.T) {
	workers := startWorkers(t, 2, 1)
	var clients sync.WaitGroup
	for range 3 {
		p := compile(t, join(t, workers...), accumulator())
		clients.Go(func() {
			for i := range 50 {
				if got, err := add(t, p); err != nil || got != float32((i+1)*(i+2)/2) {
					t.Errorf("run %d gave %v, %v", i, got, err)
					return
				}
			}
		})
	}
	clients.Wait()
}

func TestAStatelessRunIsRepeatedWhenItsWorkerStops(t *testing.T) {
	computing := make(chan struct{})
	failedAttempt := startWorker(t, 0, 1, func(ctx context.Context, _ func() error) error {
		close(computing)
		<-ctx.Done()
		return ctx.Err()
	})
	b := graph.NewBuilder()
	b.Output("y", b.Input("x", graph.F32, 1).Mul(b.Constant("three", vector(3))))
	p := compile(t, join(t, failedAttempt, startWorker(t, 1, 1, nil)), b)
	run := p.Start(t.Context(), cluster.Inputs{"x": vector(2)})
	<-computing
	failedAttempt.stop()
	if out, err := run.Wait(); err != nil || out[0].Floats()[0] != 6 || p.Stats().Recoveries != 1 {
		t.Errorf("got %v, %v after %+v", out, err, p.Stats())
	}
}

func TestALostWorkerBlanksAllStateAndSaysSo(t *testing.T) {
	workers := startWorkers(t, 2, 1)
	p := compile(t, join(t, workers...), accumulator())
	if _, err := add(t, p); err != nil {
		t.Fatal(err)
	}
	workers[1].stop()
	if _, err := add(t, p); !errors.Is(err, graph.ErrStateLost) || !strings.Contains(err.Error(), "w1") {
		t.Fatalf("got %v", err)
	}
	if got, err := add(t, p); err != nil || got != 1 {
		t.Errorf("from blank state: %v, %v", got, err)
	}
}

func TestADrainingWorkerHandsItsStateOver(t *testing.T) {
	workers := startWorkers(t, 2, 1)
	p := compile(t, join(t, workers...), accumulator())
	if _, err := add(t, p); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	workers[0].Drain(ctx)
	requireEmpty(t, workers[0])
	workers[0].stop()
	if got, err := add(t, p); err != nil || got != 3 {
		t.Errorf("the second run gave %v, %v", got, err)
	}
}

func TestALossThatNothingCanMakeUpNamesTheWorker(t *testing.T) {
	workers := startWorkers(t, 2, 1)
	p := compile(t, join(t, workers...), lookup())
	workers[1].stop()
	_, err := p.Run(t.Context(), ids(0))
	if err == nil || !strings.Contains(err.Error(), "worker w1 was lost") || !strings.Contains(err.Error(), `pinned to "#1"`) {
		t.Errorf("got %v", err)
	}
	p.Close()
	requireEmpty(t, workers[0])
}

func TestAWeightThatCannotBeReadFailsTheLoadAndNoWorker(t *testing.T) {
	workers := startWorkers(t, 1, 1)
	c := join(t, workers...)
	b := graph.NewBuilder()
	b.Output("y", b.Weight("cut", io.NewSectionReader(strings.NewReader("abcd"), 0, 4), graph.F32, 8).Add(b.Constant("whole", vector(1))))
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := c.Compile(t.Context(), g); err == nil || !strings.Contains(err.Error(), `reading weight "cut"`) {
		t.Errorf("got %v", err)
	}
	// An allocation that was cancelled is freed just after the load returns.
	for deadline := time.Now().Add(patience); workers[0].Stats().UsedBytes > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	requireEmpty(t, workers...)
	if listed, err := c.Workers(t.Context()); err != nil || len(listed) != 1 {
		t.Errorf("the workers are %v, %v", listed, err)
	}
}

func TestClosingEndsRunsAndRefusesMore(t *testing.T) {
	stuck := startWorker(t, 0, 1, func(ctx context.Context, _ func() error) error { <-ctx.Done(); return ctx.Err() })
	c := join(t, stuck, startWorker(t, 1, 1, nil))
	p := compile(t, c, lookup())
	run := p.Start(t.Context(), ids(0))
	if err := c.Close(); err != nil {
		t.Fatal(err)
	}
	_, during := run.Wait()
	_, after := p.Run(t.Context(), ids(0))
	if !errors.Is(during, cluster.ErrClosed) || !errors.Is(after, cluster.ErrClosed) {
		t.Errorf("got %v, and then %v", during, after)
	}
}
