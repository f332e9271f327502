package cpu_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

// hooks are ports that supply one input.
type hooks struct {
	input   []byte
	receive func()
	output  []byte
}

func (h *hooks) Receive(*graph.Node) ([]byte, error) {
	if h.receive != nil {
		h.receive()
	}
	return h.input, nil
}

func (h *hooks) Send(_ *graph.Node, data []byte) error {
	h.output = bytes.Clone(data)
	return nil
}

// shared is a Q8_0 matrix of 64 by 64 in a buffer.
type shared struct {
	device *cpu.Device
	buffer devices.Buffer
	weight []byte
}

func newShared(t *testing.T) shared {
	s := shared{device: open(t, tier.Best(), 2), weight: random(1, graph.Q8_0, 64, 64).Bytes}
	s.buffer = must(s.device.Alloc(int64(len(s.weight))))
	must(s.buffer.WriteAt(s.weight, 0))
	return s
}

func (s shared) prepare(build func(*graph.Builder) *graph.Tensor) (devices.Program, error) {
	b := graph.NewBuilder()
	b.Output("y", build(b))
	return s.device.Prepare(must(b.Build()), map[string]devices.Placement{"w": {Buffer: s.buffer}})
}

func multiplying(cols, rows graph.Dim, times int) func(*graph.Builder) *graph.Tensor {
	return func(b *graph.Builder) *graph.Tensor {
		w, x := b.Weight("w", nil, graph.Q8_0, cols, rows), b.Input("x", graph.F32, 128).Slice(0, 0, int64(cols))
		for range times {
			x = b.MatMul(w, x).Tanh()
		}
		return x
	}
}

func exposing(b *graph.Builder) *graph.Tensor { return b.Weight("w", nil, graph.Q8_0, 64, 64) }

func result(ctx context.Context, p devices.Program, receive func()) ([]byte, error) {
	h := &hooks{input: random(2, graph.F32, 128).Bytes, receive: receive}
	err := p.Compute(ctx, nil, h)
	return h.output, err
}

func TestProgramsMaySeeOneBufferInDifferentWays(t *testing.T) {
	views := []func(*graph.Builder) *graph.Tensor{multiplying(64, 64, 1), multiplying(128, 32, 1), multiplying(64, 40, 1), exposing}
	alone := func(i int) []byte { return must(result(t.Context(), must(newShared(t).prepare(views[i])), nil)) }
	for i := range views {
		for j := range views {
			s := newShared(t)
			older := must(s.prepare(views[i]))
			newer := must(s.prepare(views[j]))
			same := bytes.Equal(must(result(t.Context(), older, nil)), alone(i))
			older.Free()
			same = same && bytes.Equal(must(result(t.Context(), newer, nil)), alone(j))
			newer.Free()
			if !same || !bytes.Equal(must(result(t.Context(), must(s.prepare(exposing)), nil)), s.weight) {
				t.Errorf("views %d and %d disturb each other", i, j)
			}
		}
	}
}

func TestReadingAndRepackingDuringRunsChangeNoResult(t *testing.T) {
	s := newShared(t)
	p := must(s.prepare(multiplying(64, 64, 50)))
	want := must(result(t.Context(), p, nil))
	var group sync.WaitGroup
	for range 2 {
		group.Go(func() {
			got := make([]byte, 100)
			for range 50 {
				must(s.prepare(multiplying(64, 64, 1))).Free()
				if must(s.buffer.ReadAt(got, 500)); !bytes.Equal(got, s.weight[500:600]) {
					t.Error("the buffer does not read back as written")
				}
			}
		})
	}
	for range 50 {
		if !bytes.Equal(must(result(t.Context(), p, nil)), want) {
			t.Error("the result changed")
		}
	}
	group.Wait()
}

func TestARunOutlivesTheFreeingOfItsBuffer(t *testing.T) {
	s := newShared(t)
	p := must(s.prepare(multiplying(64, 64, 2)))
	want := must(result(t.Context(), p, nil))
	if !bytes.Equal(must(result(t.Context(), p, s.buffer.Free)), want) {
		t.Error("the result changed")
	}
	if _, err := result(t.Context(), p, nil); !errors.Is(err, devices.ErrFreed) {
		t.Errorf("the next run gave the error %v", err)
	}
}

func TestFreeAndCloseMayRaceWithEverything(t *testing.T) {
	for round := range 60 {
		s := newShared(t)
		p := must(s.prepare(multiplying(64, 64, 20)))
		var group sync.WaitGroup
		untilFreed := func(use func() error) {
			group.Go(func() {
				err := use()
				for i := 0; err == nil && i < 20; i++ {
					err = use()
				}
				if err != nil && !errors.Is(err, devices.ErrFreed) {
					t.Error(err)
				}
			})
		}
		untilFreed(func() error { _, err := result(t.Context(), p, nil); return err })
		untilFreed(func() error { _, err := s.prepare(multiplying(64, 64, 1)); return err })
		untilFreed(func() error { _, err := s.buffer.WriteAt(s.weight, 0); return err })
		time.Sleep(time.Duration(round) * 5 * time.Microsecond)
		group.Go([]func(){p.Free, s.buffer.Free, func() { s.device.Close() }}[round%3])
		group.Wait()
	}
}

// endless starts a run that would take minutes, and returns its outcome.
func endless(ctx context.Context, s shared) <-chan error {
	p := must(s.prepare(func(b *graph.Builder) *graph.Tensor {
		x := b.Input("x", graph.F32, 128).View(0, []graph.Dim{128, 1 << 16}, []int64{4, 0})
		total := x.LogSumExp()
		for range 10000 {
			total = total.Add(x.LogSumExp())
		}
		return total
	}))
	started, outcome := make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := result(ctx, p, func() { close(started) })
		outcome <- err
	}()
	<-started
	return outcome
}

func TestAShortRunOvertakesALongOne(t *testing.T) {
	s := newShared(t)
	outcome := endless(t.Context(), s)
	p := must(s.prepare(multiplying(64, 64, 1)))
	for range 3 {
		must(result(t.Context(), p, nil))
	}
	s.device.Close()
	if err := <-outcome; !errors.Is(err, devices.ErrFreed) {
		t.Errorf("Close ended the long run with the error %v", err)
	}
}

func TestPauseHoldsRunsUntilResume(t *testing.T) {
	s := newShared(t)
	ctx, cancel := context.WithCancel(t.Context())
	outcome := endless(ctx, s)
	s.device.Pause()
	p := must(s.prepare(multiplying(64, 64, 1)))
	brief, stop := context.WithTimeout(ctx, 20*time.Millisecond)
	defer stop()
	if _, err := result(brief, p, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a run on a paused device gave the error %v", err)
	}
	s.device.Resume()
	must(result(ctx, p, nil))
	cancel()
	if err := <-outcome; !errors.Is(err, context.Canceled) {
		t.Errorf("the long run gave the error %v", err)
	}
}

func TestAGraphTooLargeForMemoryIsRefused(t *testing.T) {
	_, err := newShared(t).prepare(func(b *graph.Builder) *graph.Tensor {
		x := b.Input("x", graph.F32, 1).View(0, []graph.Dim{1 << 18, 1 << 18}, []int64{0, 0})
		all := make([]*graph.Tensor, 1000)
		for i := range all {
			all[i] = x.Copy(graph.F32)
		}
		for _, next := range all {
			x = next.Add(x)
		}
		return x
	})
	if !errors.Is(err, devices.ErrOutOfMemory) {
		t.Errorf("got the error %v", err)
	}
}
