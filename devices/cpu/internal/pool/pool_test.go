package pool

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

type taskFunc func(thread, from, to int)

func (f taskFunc) Do(thread, from, to int) { f(thread, from, to) }

func start(tb testing.TB, threads int) *Pool {
	p := New(threads)
	tb.Cleanup(p.Close)
	return p
}

func TestEveryUnitIsDoneOnce(t *testing.T) {
	for _, threads := range []int{1, 2, 7} {
		p := start(t, threads)
		for round := range 2000 {
			visits := make([]int, 1+round%97)
			err := p.Run(t.Context(), taskFunc(func(_, from, to int) {
				for i := from; i < to; i++ {
					visits[i]++
				}
			}), len(visits), float64(round))
			if err != nil || slices.Min(visits) != 1 || slices.Max(visits) != 1 {
				t.Fatalf("%d threads visited %v, with the error %v", threads, visits, err)
			}
		}
	}
}

func TestAStalledThreadLeavesTheRestToOthers(t *testing.T) {
	var left atomic.Int64
	left.Store(100)
	rest := make(chan struct{})
	err := start(t, 2).Run(t.Context(), taskFunc(func(_, from, to int) {
		if left.Add(int64(from-to)) == 0 {
			close(rest)
		}
		if from == 0 {
			<-rest
		}
	}), 100, 1e5)
	if err != nil {
		t.Fatal(err)
	}
}

func TestALongTaskEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := start(t, 3).Run(ctx, taskFunc(func(int, int, int) { cancel() }), 1<<50, longestChunk)
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got the error %v", err)
	}
}

func TestIdleHelpersSleepAndWake(t *testing.T) {
	p := start(t, 3)
	for range 3 {
		for p.sleepers.Load() < 2 {
			time.Sleep(time.Millisecond)
		}
		var arrived atomic.Int64
		all := make(chan struct{})
		err := p.Run(t.Context(), taskFunc(func(int, int, int) {
			if arrived.Add(1) == 3 {
				close(all)
			}
			<-all
		}), 3, 1e6)
		if err != nil {
			t.Fatal(err)
		}
	}
}
