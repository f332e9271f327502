package cluster_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

func TestRunsInFlightOverlapAcrossWorkers(t *testing.T) {
	// The second worker holds the first run until the first has finished the next.
	var finished atomic.Int32
	ahead := make(chan struct{})
	first := startWorker(t, 0, 1, func(_ context.Context, compute func() error) error {
		err := compute()
		if finished.Add(1) == 2 {
			close(ahead)
		}
		return err
	})
	second := startWorker(t, 1, 1, func(ctx context.Context, compute func() error) error {
		select {
		case <-ahead:
		case <-ctx.Done():
		}
		return compute()
	})
	b := graph.NewBuilder()
	b.Output("y", b.Input("x", graph.F32, 1).On("#0").ReLU().On("#1").Scale(2, 0))
	p := compile(t, join(t, first, second), b)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for i, run := range []*cluster.Run{p.Start(ctx, cluster.Inputs{"x": vector(0)}), p.Start(ctx, cluster.Inputs{"x": vector(1)})} {
		if out, err := run.Wait(); err != nil || out[0].Floats()[0] != float32(2*i) {
			t.Errorf("run %d gave %v, %v", i, out, err)
		}
	}
}

func TestEveryRunInFlightAtALossReportsIt(t *testing.T) {
	failedAttempt := startWorker(t, 1, 1, func(ctx context.Context, _ func() error) error {
		<-ctx.Done()
		return ctx.Err()
	})
	p := compile(t, join(t, startWorker(t, 0, 1, nil), failedAttempt), accumulator())
	var runs []*cluster.Run
	for range 3 {
		runs = append(runs, p.Start(t.Context(), cluster.Inputs{"x": vector(1)}))
	}
	failedAttempt.stop()
	for i, run := range runs {
		if _, err := run.Wait(); !errors.Is(err, graph.ErrStateLost) {
			t.Errorf("run %d: %v", i, err)
		}
	}
	if got, err := add(t, p); err != nil || got != 1 || p.Stats().Recoveries != 1 {
		t.Errorf("from blank state: %v, %v after %+v", got, err, p.Stats())
	}
}
