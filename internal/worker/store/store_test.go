package store

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/zeebo/blake3"

	"github.com/weft/weft/internal/shard"
)

type memory []byte

func (m memory) WriteAt(p []byte, offset int64) (int, error) { return copy(m[offset:], p), nil }

type writerFunc func(p []byte, offset int64) (int, error)

func (f writerFunc) WriteAt(p []byte, offset int64) (int, error) { return f(p, offset) }

type sample struct {
	weight
	data []byte
}

func newSample(seed byte, size int64) sample {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return sample{weight{blake3.Sum256(data), size}, data}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, capBytes int64) *Store {
	t.Helper()
	s, err := Open(dir, capBytes)
	must(t, err)
	return s
}

// fetch loads a weight as a worker does, checks it, and returns the bytes sent.
func (w sample) fetch(t testing.TB, s *Store) (sent int64) {
	t.Helper()
	dst := make(memory, w.size)
	have, err := s.Load(w.hash, w.size, dst)
	if err == nil && have < w.size {
		sent = w.size - have
		err = s.Receive(w.hash, w.size, have, bytes.NewReader(w.data[have:]), dst)
	}
	if errors.Is(err, ErrResumeLost) {
		sent += w.size
		err = s.Receive(w.hash, w.size, 0, bytes.NewReader(w.data), dst)
	}
	if err != nil || !bytes.Equal(dst, w.data) {
		t.Errorf("the weight did not arrive whole: %v", err)
	}
	return sent
}

func (w sample) expectSent(t *testing.T, s *Store, want ...int64) {
	t.Helper()
	for i, n := range want {
		if sent := w.fetch(t, s); sent != n {
			t.Errorf("load %d of %d bytes sent %d, want %d", i+1, w.size, sent, n)
		}
	}
}

// breakOff receives data, which is too short, as the start of the weight.
func (w sample) breakOff(t *testing.T, s *Store, data []byte) {
	t.Helper()
	if err := s.Receive(w.hash, w.size, 0, bytes.NewReader(data), make(memory, w.size)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("got %v", err)
	}
}

func list(t testing.TB, s *Store) []Entry {
	t.Helper()
	entries, err := s.List()
	must(t, err)
	return entries
}

func TestAWarmLoadSendsNothing(t *testing.T) {
	dir := t.TempDir()
	for _, size := range []int64{0, 1, chunkBytes - 1, chunkBytes, chunkBytes + 1, 3 * chunkBytes} {
		w := newSample(1, size)
		w.expectSent(t, open(t, dir, 1<<30), size, 0)
		w.expectSent(t, open(t, dir, 0), 0)
		w.expectSent(t, nil, size, size)
	}
}

func TestWrongBytesAreRefusedAndNotKept(t *testing.T) {
	w, other := newSample(1, 2*chunkBytes), newSample(2, 2*chunkBytes)
	for _, s := range []*Store{nil, open(t, t.TempDir(), 1<<30)} {
		err := s.Receive(w.hash, w.size, 0, bytes.NewReader(other.data), make(memory, w.size))
		if !errors.Is(err, ErrMismatch) || len(list(t, s)) != 0 {
			t.Errorf("got %v and %v", err, list(t, s))
		}
	}
}

func TestDamageIsFoundInEverySpanOfALargeWeight(t *testing.T) {
	w, s := newSample(1, 2*spanBytes+1), open(t, t.TempDir(), 1<<30)
	w.expectSent(t, s, w.size, 0)
	for _, offset := range []int64{0, spanBytes, 2 * spanBytes} {
		file, err := os.OpenFile(s.wholePath(w.hash), os.O_WRONLY, 0)
		must(t, err)
		_, err = file.WriteAt([]byte{^w.data[offset]}, storedBytes(offset))
		must(t, errors.Join(err, file.Close()))
		w.expectSent(t, s, w.size, 0)
	}
}

func TestDamageIsFoundAndRepaired(t *testing.T) {
	const record = chunkBytes + crcBytes
	w, other := newSample(1, 3*chunkBytes), newSample(2, 3*chunkBytes)
	s := open(t, t.TempDir(), 1<<30)
	w.fetch(t, s)
	other.fetch(t, s)
	foreign, err := os.ReadFile(s.wholePath(other.hash))
	must(t, err)
	for name, damage := range map[string]func([]byte) []byte{
		"first bit":      func(b []byte) []byte { b[0] ^= 1; return b },
		"last checksum":  func(b []byte) []byte { b[len(b)-1] ^= 1; return b },
		"cut off":        func(b []byte) []byte { return b[:2*record] },
		"zeroed":         func(b []byte) []byte { clear(b[record:]); return b },
		"chunks swapped": func(b []byte) []byte { return slices.Concat(b[record:2*record], b[:record], b[2*record:]) },
		"another weight": func([]byte) []byte { return foreign },
	} {
		t.Run(name, func(t *testing.T) {
			stored, err := os.ReadFile(s.wholePath(w.hash))
			must(t, err)
			must(t, os.WriteFile(s.wholePath(w.hash), damage(stored), 0o600))
			w.expectSent(t, s, w.size, 0)
		})
	}
}

func TestARequestWithTheWrongSizeGetsAndHarmsNothing(t *testing.T) {
	w, s := newSample(1, 2*chunkBytes), open(t, t.TempDir(), 1<<30)
	w.fetch(t, s)
	if have, err := s.Load(w.hash, chunkBytes, make(memory, chunkBytes)); have != 0 || err != nil {
		t.Errorf("got %d, %v", have, err)
	}
	w.expectSent(t, s, 0)
}

func TestABrokenTransferResumes(t *testing.T) {
	w, s := newSample(1, 4*chunkBytes+5), open(t, t.TempDir(), 1<<30)
	w.breakOff(t, s, w.data[:2*chunkBytes+9])
	w.breakOff(t, s, w.data[:chunkBytes])
	w.expectSent(t, s, 2*chunkBytes+5, 0)
	if entries := list(t, s); len(entries) != 1 || entries[0].Partial || entries[0].Hash != w.hash {
		t.Errorf("left %v", entries)
	}
}

func TestAWrongStartPoisonsNothing(t *testing.T) {
	w, s := newSample(1, 2*chunkBytes), open(t, t.TempDir(), 1<<30)
	w.breakOff(t, s, newSample(2, chunkBytes).data)
	w.expectSent(t, s, chunkBytes+w.size, 0)
}

func TestAStartThatVanishesIsReportedBeforeReading(t *testing.T) {
	w := newSample(1, 2*chunkBytes)
	for _, s := range []*Store{nil, open(t, t.TempDir(), 1<<30)} {
		err := s.Receive(w.hash, w.size, chunkBytes, iotest.ErrReader(io.ErrClosedPipe), make(memory, w.size))
		if !errors.Is(err, ErrResumeLost) {
			t.Errorf("got %v", err)
		}
	}
}

// A copy of the folder in mid-transfer is what a kill at that moment would leave.
func TestAKillAtAnyChunkResumes(t *testing.T) {
	w, dir := newSample(1, 3*chunkBytes), t.TempDir()
	must(t, open(t, dir, 1<<30).Receive(w.hash, w.size, 0, bytes.NewReader(w.data), writerFunc(func(p []byte, offset int64) (int, error) {
		left := t.TempDir()
		must(t, os.CopyFS(left, os.DirFS(dir)))
		w.expectSent(t, open(t, left, 1<<30), max(chunkBytes, w.size-offset-chunkBytes), 0)
		return len(p), nil
	})))
}

func TestACacheThatCannotBeWrittenFailsNoLoad(t *testing.T) {
	w, s := newSample(1, 2*chunkBytes), open(t, t.TempDir(), 1<<30)
	must(t, os.Remove(s.partialDir))
	must(t, os.WriteFile(s.partialDir, nil, 0o600))
	w.expectSent(t, s, w.size, w.size)
	if s.TakeFailure() == nil || s.TakeFailure() != nil {
		t.Error("the failure was not told exactly once")
	}
	must(t, os.RemoveAll(filepath.Dir(s.partialDir)))
	w.expectSent(t, s, w.size, 0)
}

func TestTheDestinationsErrorsAreReturned(t *testing.T) {
	w, s := newSample(1, 9), open(t, t.TempDir(), 1<<30)
	w.fetch(t, s)
	broken := writerFunc(func([]byte, int64) (int, error) { return 0, io.ErrClosedPipe })
	_, loadErr := s.Load(w.hash, w.size, broken)
	receiveErr := s.Receive(w.hash, w.size, 0, bytes.NewReader(w.data), broken)
	if !errors.Is(loadErr, io.ErrClosedPipe) || !errors.Is(receiveErr, io.ErrClosedPipe) {
		t.Errorf("got %v and %v", loadErr, receiveErr)
	}
	w.expectSent(t, s, 0)
}

func TestTheLeastRecentlyUsedGoesFirst(t *testing.T) {
	const size = 1000
	s := open(t, t.TempDir(), 3*storedBytes(size))
	a, b, c, d := newSample(1, size), newSample(2, size), newSample(3, size), newSample(4, size)
	done := s.Keep(nil)
	for i, w := range []sample{a, b, c} {
		w.fetch(t, s)
		then := time.Now().Add(time.Duration(i-9) * time.Hour)
		must(t, os.Chtimes(s.wholePath(w.hash), then, then))
	}
	done()
	newSample(5, 4*size).expectSent(t, s, 4*size, 4*size) // too large to keep, and evicts nothing
	a.expectSent(t, s, 0)
	d.expectSent(t, s, size)
	if entries := list(t, s); len(entries) != 3 || entries[2].Hash != c.hash {
		t.Errorf("left %v", entries)
	}
	if freed, err := s.Prune(2 * storedBytes(size)); freed != storedBytes(size) || err != nil {
		t.Errorf("freed %d, %v", freed, err)
	}
	a.expectSent(t, s, 0)
	d.expectSent(t, s, 0)
	c.expectSent(t, s, size)
}

func TestStoresShareAFolderUnderEviction(t *testing.T) {
	const capBytes = 8 * chunkBytes
	dir := t.TempDir()
	var samples []sample
	for seed := range byte(6) {
		samples = append(samples, newSample(seed, 2*chunkBytes+int64(seed)))
	}
	var workers sync.WaitGroup
	for seed := range uint64(4) {
		s, rng := open(t, dir, capBytes), rand.New(rand.NewPCG(seed, 0))
		workers.Go(func() {
			for range 50 {
				done := s.Keep(nil)
				samples[rng.IntN(len(samples))].fetch(t, s)
				done()
			}
		})
	}
	workers.Wait()
	s := open(t, dir, capBytes)
	newSample(9, 1).fetch(t, s)
	if used := totalBytes(list(t, s)); used > capBytes {
		t.Errorf("%d bytes are over the cap", used)
	}
}

func TestALocalCopyIsVerified(t *testing.T) {
	w, path := newSample(1, chunkBytes+3), filepath.Join(t.TempDir(), "model")
	must(t, os.WriteFile(path, append([]byte("head"), w.data...), 0o600))
	for offset, want := range map[int64]error{4: nil, 3: ErrMismatch, 5: io.ErrUnexpectedEOF} {
		dst := make(memory, w.size)
		view := shard.Source{Start: offset, Run: w.size, Stride: w.size, Count: 1}
		if err := LoadFromFile(path, view, w.hash, w.size, dst); !errors.Is(err, want) || err == nil && !bytes.Equal(dst, w.data) {
			t.Errorf("offset %d gave %v, want %v", offset, err, want)
		}
	}
}

// BenchmarkLoad sets warm and cold loads beside a copy in memory.
func BenchmarkLoad(b *testing.B) {
	w, s := newSample(1, 256<<20), open(b, b.TempDir(), 1<<30)
	dst := make(memory, w.size)
	run := func(name string, load func() error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(w.size)
			must(b, load())
			for b.Loop() {
				must(b, load())
			}
		})
	}
	run("copy", func() error { _, err := dst.WriteAt(w.data, 0); return err })
	run("cold", func() error {
		_, err := s.Prune(0)
		return errors.Join(err, s.Receive(w.hash, w.size, 0, bytes.NewReader(w.data), dst))
	})
	run("warm", func() error {
		if have, err := s.Load(w.hash, w.size, dst); have != w.size {
			return errors.Join(err, errors.New("not cached"))
		}
		return nil
	})
}
