package worker

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/store"
)

func (c *client) write(h protocol.Handle, offset, size int64, data ...byte) error {
	return c.call(protocol.Request{Write: &protocol.Range{Handle: h, Offset: offset, Size: size}}, data...)
}

func (c *client) tryRead(h protocol.Handle, offset, size int64) error {
	_, err := c.read(h, offset, size)
	return err
}

func TestRangesMustLieInsideTheirBuffer(t *testing.T) {
	c := startWorker(t, Config{}).client(t)
	check(c.alloc(1, 8))
	check(c.write(1, 5, 3, 1, 2, 3))
	for _, r := range [][2]int64{{6, 3}, {9, 0}, {-1, 2}, {4, -1}, {0, 9}, {math.MaxInt64, 2}, {2, math.MaxInt64}, {math.MinInt64, math.MinInt64}} {
		wantError(t, c.tryRead(1, r[0], r[1]), "leave a buffer of 8")
		wantError(t, c.write(1, r[0], r[1], 9, 9, 9), "leave a buffer of 8")
	}
	wantError(t, c.write(1, 0, 4, 9), "writing 4 bytes to buffer 1: unexpected EOF")
	if got := must(c.read(1, 0, 8)); !bytes.Equal(got, []byte{0, 0, 0, 0, 0, 1, 2, 3}) {
		t.Errorf("the buffer holds %v", got)
	}
}

func TestAnotherClientsHandleMeansNothing(t *testing.T) {
	w := startWorker(t, Config{})
	owner, other := w.client(t), w.client(t)
	s := owner.prepareLookup(7)
	const want = "no buffer with handle 7"
	wantError(t, other.tryRead(7, 0, 4), want)
	wantError(t, other.write(7, 0, 1, 9), want)
	wantError(t, other.tryPrepare(planOf(lookup, placed{"table": {Handle: 7}})), want)
	other.free(7)
	check(other.alloc(7, 24))
	check(other.write(7, 0, 24, make([]byte, 24)...))
	check(s.works())

	guesser := &client{conn: other.conn, lease: protocol.NewToken()}
	if err := guesser.tryRead(7, 0, 4); !errors.Is(err, protocol.ErrNoLease) {
		t.Errorf("without a lease: got %v", err)
	}
}

func TestANewBufferHoldsNothingOfAnEarlierClients(t *testing.T) {
	w := startWorker(t, Config{})
	earlier, later := w.client(t), w.client(t)
	check(earlier.alloc(2, 64)) // keeps any block that small buffers share
	for _, size := range []int64{64, 5000, 1 << 20} {
		check(earlier.alloc(1, size))
		check(earlier.write(1, 0, size, bytes.Repeat([]byte{0xff}, int(size))...))
		earlier.free(1)
		check(later.alloc(1, size))
		if !bytes.Equal(must(later.read(1, 0, size)), make([]byte, size)) {
			t.Errorf("a new buffer of %d bytes is not zeros", size)
		}
		later.free(1)
	}
}

func TestAHandleInUseIsNotReplaced(t *testing.T) {
	w := startWorker(t, Config{})
	c := w.client(t)
	s := c.prepareLookup(1)
	w.refusesAtOnce(t, "handle 1 is in use", func() error { return c.alloc(1, 24) })
	check(s.works())
}

func TestABufferIsDroppedIfItsClientHasStoppedListening(t *testing.T) {
	w := startWorker(t, Config{})
	c := w.client(t)
	s := c.stream()
	s.Abort()
	l := must(w.enterLease(c.lease))
	defer l.requests.Done()
	if err := l.serveAlloc(t.Context(), s, &protocol.Alloc{Handle: 1, Device: "cpu", Size: 8}); err == nil || w.cpu.held.Load() != 0 {
		t.Errorf("got %v, with %+v", err, w.Stats())
	}
}

func TestAWeightThatDoesNotMatchItsHashIsNeitherUsedNorCached(t *testing.T) {
	c := startWorker(t, Config{Cache: must(store.Open(t.TempDir(), 1<<20))}).client(t)
	_, err := c.load(1, weightOf(table), make([]byte, len(table)))
	if wantError(t, err, "do not match its hash"); !errors.Is(err, protocol.ErrResend) {
		t.Errorf("got %v", err)
	}
	wantError(t, c.tryRead(1, 0, 1), "no buffer with handle 1")
	for h, want := range []int{0, len(table)} {
		if found := must(c.load(protocol.Handle(h), weightOf(table), table)); found != int64(want) {
			t.Errorf("load %d found %d bytes in the cache, want %d", h, found, want)
		}
	}
	check(must(c.prepare(planOf(lookup, placed{"table": {Handle: 1}}))).works())
}

func TestWeightsAreReadOnlyFromInsideTheModelsFolder(t *testing.T) {
	root := filepath.ToSlash(t.TempDir())
	check(os.MkdirAll(root+"/models/llama", 0o700))
	for name, content := range map[string][]byte{
		"outside": table, "models/inside": table, "models/llama/nested": table, "models/stale": bytes.Repeat([]byte{1}, len(table)),
	} {
		check(os.WriteFile(root+"/"+name, content, 0o600))
	}
	c := startWorker(t, Config{ModelsDir: root + "/models"}).client(t)
	for _, offer := range []struct {
		path   string
		offset int64
		found  bool
	}{
		{"/home/me/inside", 0, true}, {"C:/me/llama/nested", 0, true},
		{root + "/outside", 0, false}, {"../outside", 0, false}, {root + "/models/../outside", 0, false},
		{"llama/../../outside", 0, false}, {`..\outside`, 0, false}, {"..", 0, false}, {"/", 0, false}, {"inside\x00", 0, false},
		{"llama", 0, false}, {"stale", 0, false}, {"inside", 1, false}, {"inside", -1, false}, {"inside", math.MaxInt64, false},
	} {
		weight := weightOf(table)
		weight.Path, weight.Offset = offer.path, offer.offset
		if found := must(c.load(1, weight, table)); found > 0 != offer.found || !bytes.Equal(must(c.read(1, 0, 24)), table) {
			t.Errorf("%+v: the worker found %d bytes, or holds the wrong ones", offer, found)
		}
		c.free(1)
	}
}
