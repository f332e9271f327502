package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// measuresPerCap is how often a process measures the folder while it adds a
// cap's worth of weights. Measuring for each weight would slow a cold load.
const measuresPerCap = 64

var errNoSpace = errors.New("the cache has no space left")

// Entry is one file in the cache.
type Entry struct {
	Hash     Hash
	Bytes    int64 // on disk
	LastUsed time.Time
	Partial  bool // still arriving, or broken off

	path string
}

// List returns the cache's entries, the most recently used first.
func (s *Store) List() ([]Entry, error) {
	if s == nil {
		return nil, nil
	}
	var entries []Entry
	for _, dir := range []string{s.partialDir, s.wholeDir} {
		files, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, file := range files {
			name, _, _ := strings.Cut(file.Name(), ".")
			hash, ours := parseHash(name)
			if info, err := file.Info(); ours && err == nil {
				entries = append(entries, Entry{hash, info.Size(), info.ModTime(), dir == s.partialDir, filepath.Join(dir, file.Name())})
			}
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return b.LastUsed.Compare(a.LastUsed) })
	return entries, nil
}

// Prune removes the least recently used entries until at most keepBytes remain.
// It is safe while workers use the cache.
func (s *Store) Prune(keepBytes int64) (freed int64, err error) {
	entries, err := s.List()
	if err != nil {
		return 0, err
	}
	return evict(entries, totalBytes(entries)-keepBytes)
}

// reserve makes room for a weight, and calls create to claim it.
func (s *Store) reserve(w weight, create func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inUse.add(w.hash, time.Now())
	n := storedBytes(w.size)
	if n > s.room || s.diskIsShort(n) {
		if err := s.makeRoom(n); err != nil {
			return err
		}
	}
	s.room -= n
	return create()
}

// diskIsShort reports whether others have taken room that the last measurement found.
func (s *Store) diskIsShort(n int64) bool {
	if s.disk == nil {
		return false
	}
	d, err := s.disk()
	return err != nil || d.free-n < d.spare()
}

// makeRoom measures the folder, and evicts until n more bytes fit. It evicts
// nothing for a weight that would not fit even then.
func (s *Store) makeRoom(n int64) error {
	s.room = 0
	entries, err := s.List()
	if err != nil {
		return err
	}
	capBytes, err := s.capWith(entries)
	if err != nil {
		return err
	}
	step, free := capBytes/measuresPerCap, capBytes-totalBytes(entries)
	if free < n {
		idle := slices.DeleteFunc(entries, s.isBusy)
		if free+totalBytes(idle) < n {
			return fmt.Errorf("%w within its %s: free some of the disk, or set --cache-size", errNoSpace, humanize.IBytes(uint64(capBytes)))
		}
		freed, err := evict(idle, max(n, step)-free)
		if free += freed; free < n {
			return err
		}
	}
	s.room = min(free, n+step)
	return nil
}

// capWith returns the cap of the cache while it holds entries.
func (s *Store) capWith(entries []Entry) (int64, error) {
	if s.disk == nil {
		return s.capBytes, nil
	}
	d, err := s.disk()
	var cached int64
	for _, entry := range entries {
		if !entry.Partial { // which has its full length before it takes that room
			cached += entry.Bytes
		}
	}
	return d.capFor(cached), err
}

// isBusy reports whether a load in progress needs entry. A broken-off file may
// go, or it could take the very room that its own rest needs.
func (s *Store) isBusy(entry Entry) bool {
	if entry.Partial {
		_, growing := s.growing.Load(entry.path)
		return growing
	}
	return s.inUse.hashes[entry.Hash]
}

// evict removes entries from the end until it has freed want bytes.
func evict(entries []Entry, want int64) (freed int64, failure error) {
	for _, entry := range slices.Backward(entries) {
		if freed >= want {
			break
		}
		if err := os.Remove(entry.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			failure = err
			continue
		}
		freed += entry.Bytes
	}
	return freed, failure
}

func totalBytes(entries []Entry) (total int64) {
	for _, entry := range entries {
		total += entry.Bytes
	}
	return total
}
