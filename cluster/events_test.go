package cluster_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

// nthEvent waits until there are n events, and checks the last.
func nthEvent(t *testing.T, c *cluster.Cluster, n int, worker string, kind cluster.EventKind) cluster.Event {
	t.Helper()
	for deadline := time.Now().Add(patience); len(c.Events()) < n && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	events := c.Events()
	if len(events) != n || events[n-1].Worker != worker || events[n-1].Kind != kind {
		t.Fatalf("the events are %+v, want %d that end with %s %s", events, n, worker, kind)
	}
	return events[n-1]
}

func TestALossAndAReturnAreToldBeforeAnyRunMeetsThem(t *testing.T) {
	workers := startWorkers(t, 2, 1)
	c, b := join(t, workers...), graph.NewBuilder()
	b.Output("y", b.Input("x", graph.F32, 1).On("#0").ReLU().On("#1").Scale(2, 0))
	p := compile(t, c, b)
	if interrupted, _ := p.Interrupted(); interrupted || len(c.Events()) > 0 {
		t.Fatalf("at the start, interrupted is %t and the events are %+v", interrupted, c.Events())
	}
	workers[1].stop()
	if e := nthEvent(t, c, 1, "w1", cluster.WorkerLost); e.Reason == "" {
		t.Error("the loss has no reason")
	}
	startWorkerAt(t, workers[1].Address().String(), 1, 1, nil)
	nthEvent(t, c, 2, "w1", cluster.WorkerReturned)
	if interrupted, lost := p.Interrupted(); !interrupted || !slices.Equal(lost, []string{"w1"}) {
		t.Errorf("with the worker back and empty, got %t and %v", interrupted, lost)
	}
	if _, err := p.Run(t.Context(), cluster.Inputs{"x": vector(1)}); err != nil {
		t.Fatal(err)
	}
	if interrupted, lost := p.Interrupted(); interrupted || lost != nil {
		t.Errorf("after a run, got %t and %v", interrupted, lost)
	}
}

func TestAWorkerThatAskedToLeaveIsNotCalledLost(t *testing.T) {
	workers := startWorkers(t, 2, 1)
	c, b := join(t, workers...), graph.NewBuilder()
	b.Output("y", b.Input("x", graph.F32, 1).On("#0").ReLU())
	compile(t, c, b)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	workers[0].Drain(ctx)
	workers[0].stop()
	nthEvent(t, c, 1, "w0", cluster.WorkerLeft)
	startWorkerAt(t, workers[0].Address().String(), 7, 1, nil)
	nthEvent(t, c, 2, "w7", cluster.WorkerJoined)
}
