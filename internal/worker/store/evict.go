package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// measuresPerCap is how often a process measures the folder while it adds a
// cap's worth of weights. Measuring for each weight would slow a cold load.
const measuresPerCap = 64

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

// reserve makes room for n bytes, and calls create to claim it.
func (s *Store) reserve(n int64, create func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n > s.room {
		entries, err := s.List()
		if err != nil {
			return err
		}
		step, free := s.capBytes/measuresPerCap, s.capBytes-totalBytes(entries)
		if free < n {
			freed, err := evict(entries, max(n, step)-free)
			if free += freed; free < n {
				return err
			}
		}
		s.room = min(free, n+step)
	}
	s.room -= n
	return create()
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
