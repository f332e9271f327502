package store

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"
	"time"
)

const weightBytes = 1000

// model is weights of one size, which load in order.
type model []sample

func newModel(firstSeed, count byte) (m model) {
	for i := range count {
		m = append(m, newSample(firstSeed+i, weightBytes))
	}
	return m
}

// load announces the model and loads it, and returns how many weights were sent.
func (m model) load(t *testing.T, s *Store) int64 {
	var hashes []Hash
	for _, w := range m {
		hashes = append(hashes, w.hash)
	}
	defer s.Keep(hashes)()
	return m.fetch(t, s)
}

func (m model) fetch(t *testing.T, s *Store) (sent int64) {
	for _, w := range m {
		sent += w.fetch(t, s) / weightBytes
	}
	return sent
}

func TestAModelLargerThanTheCacheKeepsWhatFits(t *testing.T) {
	for name, load := range map[string]func(model, *testing.T, *Store) int64{"announced": model.load, "unannounced": model.fetch} {
		s, m := open(t, t.TempDir(), 6*storedBytes(weightBytes)), newModel(0, 10)
		for i, want := range []int64{10, 4, 4} {
			if sent := load(m, t, s); sent != want {
				t.Errorf("%s load %d sent %d weights, want %d", name, i+1, sent, want)
			}
		}
		if failure := s.TakeFailure(); !errors.Is(failure, errNoSpace) {
			t.Errorf("%s: the failure is %v", name, failure)
		}
	}
}

func TestAModelsFirstWeightsDoNotEvictItsLaterOnes(t *testing.T) {
	s, large, small := open(t, t.TempDir(), 6*storedBytes(weightBytes)), newModel(0, 6), newModel(10, 2)
	large.load(t, s)
	for i, w := range large {
		then := time.Now().Add(time.Duration(i-9) * time.Hour)
		must(t, os.Chtimes(s.wholePath(w.hash), then, then))
	}
	if first, again := small.load(t, s), small.load(t, s); first != 2 || again != 0 {
		t.Errorf("another model sent %d weights and then %d", first, again)
	}
	if first, again := large.load(t, s), large.load(t, s); first != 2 || again != 0 {
		t.Errorf("sent %d weights and then %d, where 2 had been evicted", first, again)
	}
}

func TestAnUnannouncedLoadEndsWithAPause(t *testing.T) {
	s, next := open(t, t.TempDir(), 2*storedBytes(weightBytes)), newModel(10, 2)
	newModel(0, 2).fetch(t, s)
	s.inUse.lastUse = s.inUse.lastUse.Add(-2 * loadPause)
	if first, again := next.fetch(t, s), next.fetch(t, s); first != 2 || again != 0 {
		t.Errorf("sent %d weights and then %d", first, again)
	}
}

func TestAWeightOnItsWayInIsNotEvicted(t *testing.T) {
	s, m := open(t, t.TempDir(), storedBytes(weightBytes)), newModel(0, 2)
	must(t, s.Receive(m[0].hash, weightBytes, 0, bytes.NewReader(m[0].data), writerFunc(func(p []byte, _ int64) (int, error) {
		m[1].fetch(t, s)
		return len(p), nil
	})))
	m[0].expectSent(t, s, 0)
}

func TestTheCapFollowsTheDisk(t *testing.T) {
	for _, c := range []struct{ total, free, cached, want int64 }{
		{2000, 1500, 0, 750},
		{2000, 1000, 500, 750},
		{250, 80, 0, 50},
		{250, 30, 50, 50},
		{250, 5, 50, 35},
		{30, 20, 0, 17},
		{1000, 12, 0, 0},
	} {
		if got := (disk{c.total << 30, c.free << 30}).capFor(c.cached << 30); got != c.want<<30 {
			t.Errorf("%+v GiB gave %d", c, got>>30)
		}
	}
}

func TestTheCacheLeavesTheDisksSpareSpaceFree(t *testing.T) {
	s, err := openByDisk(t.TempDir())
	must(t, err)
	if d, err := s.disk(); err != nil || d.total <= 0 || d.free > d.total {
		t.Fatalf("the disk is %+v, %v", d, err)
	}
	each := storedBytes(weightBytes)
	others := 890 * each
	s.disk = func() (disk, error) { return disk{1000 * each, 1000*each - others - totalBytes(list(t, s))}, nil }
	expectCached := func(want int) {
		t.Helper()
		if got := len(list(t, s)); got != want {
			t.Errorf("%d weights are cached, want %d", got, want)
		}
	}
	newModel(0, 20).load(t, s)
	expectCached(10)
	others += 6 * each
	newModel(30, 1).load(t, s)
	expectCached(4)
}

func TestVersion1sCacheIsReadOnAFullDisk(t *testing.T) {
	s, err := openByDisk(version1(t))
	must(t, err)
	s.disk = func() (disk, error) { return disk{total: 1 << 40}, nil }
	newSample(1, weightBytes).expectSent(t, s, weightBytes, weightBytes)
	repeated("whole", 200).expectSent(t, s, 0)
}

func TestOnlyWholeWeightsAreFoundAndSent(t *testing.T) {
	s, whole, broken := open(t, t.TempDir(), 1<<30), newSample(1, 2*chunkBytes+1), newSample(2, 2*chunkBytes)
	whole.fetch(t, s)
	newSample(3, 7).fetch(t, s)
	broken.breakOff(t, s, broken.data[:chunkBytes])
	if found, err := s.Find([]int64{whole.size, broken.size, chunkBytes, -1}); len(found) != 1 || found[whole.hash] != whole.size || err != nil {
		t.Errorf("found %v, %v", found, err)
	}
	var rest bytes.Buffer
	if err := s.Send(whole.hash, whole.size, chunkBytes, &rest); err != nil || !bytes.Equal(rest.Bytes(), whole.data[chunkBytes:]) {
		t.Errorf("sent %d bytes, %v", rest.Len(), err)
	}
	for _, err := range []error{
		s.Send(broken.hash, broken.size, 0, io.Discard), s.Send(whole.hash, whole.size-1, 0, io.Discard),
		s.Send(whole.hash, whole.size, 1, io.Discard), s.Send(whole.hash, whole.size, -chunkBytes, io.Discard),
	} {
		if !errors.Is(err, errNotCached) {
			t.Errorf("got %v", err)
		}
	}
}
