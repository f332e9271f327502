package cluster_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/internal/worker/store"
	"github.com/weft/weft/split"
)

const (
	rampLength = 1 << 18
	rampBytes  = 4 * rampLength
	rampCount  = 12
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startCachingWorker(t *testing.T, name, dir string, capBytes int64) (testWorker, *store.Store) {
	t.Helper()
	cache, err := store.Open(dir, capBytes)
	succeed(t, err)
	open := func() (devices.Device, error) { return cpu.New(cpu.Options{Threads: 1}) }
	w, err := worker.Start(t.Context(), worker.Config{
		Name: name, Listen: "127.0.0.1:0", Private: true, Devices: []worker.Opener{open}, LeaseTimeout: patience, Cache: cache, Memory: 64 << 20,
	})
	succeed(t, err)
	t.Cleanup(func() { _ = w.Close() })
	return testWorker{w, func() { _ = w.Close() }}, cache
}

// slowSource stands for a coordinator on a slow link.
type slowSource struct{ io.ReaderAt }

func (s slowSource) ReadAt(p []byte, offset int64) (int, error) {
	time.Sleep(time.Duration(len(p)) * 30 * time.Nanosecond)
	return s.ReaderAt.ReadAt(p, offset)
}

func filledWith(value int) []byte {
	return graph.Floats(slices.Repeat([]float32{float32(value)}, rampLength)).Bytes
}

// loadRamp adds up weights that are filled with first, first+1 and so on, on the
// last of the workers. It returns the bytes that the coordinator sent.
func loadRamp(t *testing.T, cfg cluster.Config, first int, workers ...testWorker) int64 {
	t.Helper()
	b, want := graph.NewBuilder(), 0
	x := b.Input("x", graph.F32, rampLength)
	for i := range rampCount {
		x = x.Add(b.Weight("w"+strconv.Itoa(i), slowSource{bytes.NewReader(filledWith(first + i))}, graph.F32, rampLength))
		want += first + i
	}
	b.Output("y", x)
	cfg.Parallel, cfg.Pins = split.Layers, []split.Pin{{Pattern: "*", Place: workers[len(workers)-1].Name()}}
	p := compile(t, joinWith(t, cfg, workers...), b)
	out, err := p.Run(t.Context(), cluster.Inputs{"x": graph.Floats(make([]float32, rampLength))})
	succeed(t, err)
	if !bytes.Equal(out[0].Bytes, filledWith(want)) {
		t.Error("the sum is wrong")
	}
	succeed(t, p.Close())
	return p.Stats().SentBytes
}

func TestAWorkerTakesWeightsFromAnotherAndCachesThem(t *testing.T) {
	holder, _ := startCachingWorker(t, "holder", t.TempDir(), 1<<30)
	newcomer, _ := startCachingWorker(t, "newcomer", t.TempDir(), 1<<30)
	loadRamp(t, cluster.Config{}, 1, holder)
	var last cluster.Progress
	sent := loadRamp(t, cluster.Config{Progress: func(p cluster.Progress) { last = p }}, 1, holder, newcomer)
	fetched := newcomer.Stats().FromPeers
	// On a busy machine the coordinator may finish what the holder began.
	if sent >= rampCount*rampBytes || sent+fetched > rampCount*rampBytes || last.Done != last.Total {
		t.Errorf("%d bytes were sent and %d fetched, and the progress ended at %+v", sent, fetched, last)
	}
	if sent := loadRamp(t, cluster.Config{}, 1, holder, newcomer); sent != 0 || newcomer.Stats().FromPeers != fetched {
		t.Errorf("a warm load sent %d bytes, and the worker has %+v", sent, newcomer.Stats())
	}
}

// failingAtEnd breaks a transfer off just before its hash would be checked.
type failingAtEnd struct{}

func (failingAtEnd) WriteAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) == rampBytes {
		return 0, io.ErrClosedPipe
	}
	return len(p), nil
}

func TestAWorkerWithWrongWeightsOnlyCostsTime(t *testing.T) {
	for _, cutShort := range []bool{false, true} {
		dir := t.TempDir()
		holder, cache := startCachingWorker(t, "holder", dir, 1<<30)
		newcomer, _ := startCachingWorker(t, "newcomer", t.TempDir(), 1<<30)
		// Each file gets other bytes under good checksums, which its owner cannot tell.
		for i := range rampCount {
			hash, _ := store.Sum(bytes.NewReader(filledWith(1+i)), rampBytes)
			if err := cache.Receive(hash, rampBytes, 0, bytes.NewReader(filledWith(-1)), failingAtEnd{}); !errors.Is(err, io.ErrClosedPipe) {
				t.Fatal(err)
			}
			files, _ := filepath.Glob(filepath.Join(dir, "v1", "partial", "*"))
			stored, err := os.ReadFile(files[0])
			succeed(t, errors.Join(err, os.Remove(files[0])))
			if cutShort { // which leaves the newcomer a wrong start to resume from
				stored[len(stored)-1] ^= 1
			}
			succeed(t, os.WriteFile(filepath.Join(dir, "v1", "weights", hash.String()), stored, 0o600))
		}
		if sent := loadRamp(t, cluster.Config{}, 1, holder, newcomer); sent < rampCount*rampBytes || newcomer.Stats().FromPeers != 0 {
			t.Errorf("cut short %t: %d bytes were sent, and the worker has %+v", cutShort, sent, newcomer.Stats())
		}
		if sent := loadRamp(t, cluster.Config{}, 1, newcomer); sent != 0 {
			t.Errorf("cut short %t: a warm load sent %d bytes", cutShort, sent)
		}
	}
}

func TestAWorkerThatLeavesWhileItSuppliesAnotherOnlyCostsTime(t *testing.T) {
	holder, _ := startCachingWorker(t, "holder", t.TempDir(), 1<<30)
	newcomer, _ := startCachingWorker(t, "newcomer", t.TempDir(), 1<<30)
	loadRamp(t, cluster.Config{}, 1, holder)
	loadRamp(t, cluster.Config{Progress: func(p cluster.Progress) {
		if p.Done > 0 {
			holder.stop()
		}
	}}, 1, holder, newcomer)
}

func TestALoadEvictsOtherModelsAndNeverItself(t *testing.T) {
	const room = 8
	w, _ := startCachingWorker(t, "w0", t.TempDir(), room*rampBytes+rampBytes/2)
	for i, c := range []struct{ first, sent int }{
		{1, rampCount}, {1, rampCount - room}, {1, rampCount - room}, {100, rampCount}, {100, rampCount - room},
	} {
		if sent := loadRamp(t, cluster.Config{}, c.first, w); sent != int64(c.sent)*rampBytes {
			t.Errorf("load %d sent %d weights, want %d", i+1, sent/rampBytes, c.sent)
		}
	}
}
