package pool

import (
	"context"
	"errors"
	"fmt"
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

func TestAShortTaskIsOnePieceForEachThread(t *testing.T) {
	var chunks atomic.Int64
	err := start(t, 3).Run(t.Context(), taskFunc(func(int, int, int) { chunks.Add(1) }), 100, 500)
	if err != nil || chunks.Load() != 3 {
		t.Fatalf("got %d chunks and the error %v", chunks.Load(), err)
	}
}

// BenchmarkUnequalThreads gives one of two threads half the speed. A ratio of 1
// means that neither waited.
func BenchmarkUnequalThreads(b *testing.B) {
	const unit = time.Microsecond
	for _, units := range []int{60, 300, 3000} {
		b.Run(fmt.Sprint(units, "us"), func(b *testing.B) {
			p, best := start(b, 2), time.Hour
			p.SetBusy(true)
			for b.Loop() {
				began := time.Now()
				_ = p.Run(b.Context(), taskFunc(func(thread, from, to int) {
					for end := time.Now().Add(unit * time.Duration((to-from)*(thread+1))); time.Now().Before(end); {
						relax()
					}
				}), units, float64(unit))
				best = min(best, time.Since(began))
			}
			b.ReportMetric(float64(units)*float64(unit)/1.5/float64(best), "of-ideal")
		})
	}
}
