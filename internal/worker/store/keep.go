package store

import (
	"os"
	"time"
)

// loadPause is the silence that ends a load which nobody announced, as a ggml client's.
const loadPause = time.Minute

// inUse is the weights of the loads in progress, which are not evicted. Weights
// come in the same order each time, so a model that pushed out its own would
// never find one of them again.
type inUse struct {
	hashes  map[Hash]bool
	loads   int // that were announced and have not ended
	lastUse time.Time
}

// add counts hash as part of the current load.
func (u *inUse) add(hash Hash, now time.Time) {
	if u.hashes == nil || u.loads == 0 && now.Sub(u.lastUse) > loadPause {
		u.hashes = map[Hash]bool{}
	}
	u.hashes[hash], u.lastUse = true, now
}

// Keep announces a load that will ask for the cached weights in hashes. Until done
// is called, neither they nor any weight that is loaded meanwhile are evicted.
func (s *Store) Keep(hashes []Hash) (done func()) {
	if s == nil {
		return func() {}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inUse.loads++; s.inUse.loads == 1 {
		s.inUse.hashes = map[Hash]bool{}
	}
	now := time.Now()
	for _, hash := range hashes {
		// The time tells other processes that share the folder.
		if err := os.Chtimes(s.wholePath(hash), now, now); !os.IsNotExist(err) {
			s.inUse.add(hash, now)
		}
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.inUse.loads--; s.inUse.loads == 0 {
			s.inUse.hashes = nil
		}
	}
}

func (s *Store) noteUse(hash Hash) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inUse.add(hash, time.Now())
}

// Find returns the cached weights that have one of these sizes.
func (s *Store) Find(sizes []int64) (map[Hash]int64, error) {
	entries, err := s.List()
	byStored := map[int64]int64{}
	for _, size := range sizes {
		byStored[storedBytes(size)] = size
	}
	found := map[Hash]int64{}
	for _, entry := range entries {
		if size := byStored[entry.Bytes]; size > 0 && !entry.Partial {
			found[entry.Hash] = size
		}
	}
	return found, err
}
