package cluster_test

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

const side = 256

func matrixOf(value float32) []byte {
	return graph.Floats(slices.Repeat([]float32{value}, side*side)).Bytes
}

// twoLayers multiplies by two weights, which one source may supply.
func twoLayers(sources ...graph.Source) *graph.Builder {
	b := graph.NewBuilder()
	x := b.Input("x", graph.F32, side)
	for i := range 2 {
		x = b.MatMul(b.Weight("w"+strconv.Itoa(i), sources[i%len(sources)], graph.F32, side, side), x).ReLU()
	}
	b.Output("y", x)
	return b
}

func firstOutput(t *testing.T, p *cluster.Program) (float32, error) {
	out, err := p.Run(t.Context(), cluster.Inputs{"x": graph.Floats(slices.Repeat([]float32{1}, side))})
	if err != nil {
		return 0, err
	}
	return out[0].Floats()[0] / (side * side), nil
}

func TestARecoveryNeverMixesInChangedWeights(t *testing.T) {
	for _, parallel := range []split.Parallel{split.Layers, split.Tensor} {
		for _, changed := range []bool{false, true} {
			// The weights differ, or the survivor would have both already.
			workers, matrix := startWorkers(t, 2, 1), matrixOf(0.25)
			p := compile(t, joinWith(t, cluster.Config{Spread: true, Parallel: parallel}, workers...), twoLayers(bytes.NewReader(matrixOf(4)), bytes.NewReader(matrix)))
			if plan := p.Plan(); plan.Parallel != parallel || len(plan.Parts) != 2 {
				t.Fatalf("the plan is by %v in %d parts", plan.Parallel, len(plan.Parts))
			}
			if changed {
				copy(matrix, matrixOf(2))
			}
			workers[1].stop()
			for range 2 {
				got, err := firstOutput(t, p)
				if changed && (!errors.Is(err, graph.ErrSourceChanged) || !errors.Is(p.Err(), graph.ErrSourceChanged)) || !changed && (err != nil || got != 1) {
					t.Errorf("by %v, changed %t: got %v, %v", parallel, changed, got, err)
				}
			}
		}
	}
}

// claimedFile is a source whose bytes change while its file does not, so that its remembered hash is wrong.
type claimedFile struct {
	*bytes.Reader
	path string
}

func (c claimedFile) Origin() graph.Origin { return graph.Origin{Path: c.path} }

func TestAWrongRememberedHashIsTakenAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "weights")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	c := join(t, startWorkers(t, 2, 1)...)
	for _, value := range []float32{1, 2} {
		p := compile(t, c, twoLayers(claimedFile{bytes.NewReader(matrixOf(value)), path}))
		if got, err := firstOutput(t, p); err != nil || got != value*value {
			t.Errorf("got %v, %v, want %v", got, err, value*value)
		}
		_ = p.Close() // a worker that still had the weight would lend it, as its cache would
	}
}

func TestAProgramWaitsForWorkersOnceAndResumesWhenOneReturns(t *testing.T) {
	w := startWorker(t, 0, 1, nil)
	waits := new(waitCounter)
	c := joinWith(t, cluster.Config{Wait: time.Second, Logger: slog.New(slog.NewTextHandler(waits, nil))}, w)
	p := compile(t, c, twoLayers(bytes.NewReader(matrixOf(1))))
	w.stop()
	for range 3 {
		if _, err := firstOutput(t, p); !errors.Is(err, cluster.ErrTooFewWorkers) || !errors.Is(err, cluster.ErrNoWorkers) {
			t.Fatalf("got %v", err)
		}
	}
	if waits.Load() != 1 {
		t.Errorf("three runs waited %d times", waits.Load())
	}
	w = startWorkerAt(t, w.Address().String(), 0, 1, nil)
	for deadline := time.Now().Add(patience); p.Err() != nil && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		_, _ = firstOutput(t, p)
	}
	if got, err := firstOutput(t, p); err != nil || got != 1 || p.Stats().Recoveries != 1 {
		t.Fatalf("got %v, %v after %d recoveries", got, err, p.Stats().Recoveries)
	}
	w.stop()
	if _, err := firstOutput(t, p); !errors.Is(err, cluster.ErrNoWorkers) || waits.Load() != 2 {
		t.Errorf("a second loss gave %v after %d waits in all", err, waits.Load())
	}
}

// waitCounter counts the log's lines that begin a wait for workers.
type waitCounter struct{ atomic.Int64 }

func (w *waitCounter) Write(line []byte) (int, error) {
	w.Add(int64(bytes.Count(line, []byte("waiting for a worker"))))
	return len(line), nil
}
