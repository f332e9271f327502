// Package spill keeps the state of prefixes that the workers' cache may drop: in RAM, and
// then on disk. It knows records and their keys, and nothing of what they hold.
//
// It is a cache, so trouble is a miss and no error. Several processes may share a folder.
package spill

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"
)

// Options say how much a store keeps, and where.
type Options struct {
	CacheDir string // if it is empty, nothing goes to disk
	// Size is the most bytes in all. Up to RAM of them are in memory.
	Size, RAM int64
	Logger    *slog.Logger // may be nil
}

// Store is safe for concurrent use.
type Store struct {
	folder   folder // empty if there is none
	log      *slog.Logger
	warnOnce sync.Once
	// moving is held to move records to disk, and guards unlisted. It is taken before mu.
	moving   sync.Mutex
	unlisted int64 // bytes written since the folder was last listed

	mu        sync.Mutex
	mark      string
	ram, disk tier
}

// Open returns a store with what earlier ones left on disk, so far as that fits.
func Open(opts Options) (*Store, error) {
	s := &Store{log: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))}
	s.ram.limit = min(opts.RAM, opts.Size)
	if opts.CacheDir == "" || opts.Size == s.ram.limit {
		return s, nil
	}
	s.folder, s.disk.limit = folderIn(opts.CacheDir), opts.Size-s.ram.limit
	var err error
	if s.mark, err = s.folder.mark(); err == nil {
		err = os.Chmod(string(s.folder), 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the prefix cache: %w", err)
	}
	s.relist()
	s.trimDisk(0)
	return s, nil
}

// Refresh forgets everything if the folder has been cleared since the last call.
func (s *Store) Refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.folder == "" {
		return
	}
	if mark, _ := s.folder.mark(); mark != s.mark { // with no folder, writes fail and say why
		s.mark, s.ram, s.disk = mark, tier{limit: s.ram.limit}, tier{limit: s.disk.limit}
	}
}

// Has reports whether Get is likely to find a record. It reads no file.
func (s *Store) Has(k Key) bool {
	name := k.name()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ram.get(name) != nil || s.disk.get(name) != nil
}

// Touch makes a record the most recently used, and reports whether there is one.
func (s *Store) Touch(k Key) bool {
	name, now := k.name(), time.Now()
	s.mu.Lock()
	inRAM := s.ram.touch(name, now)
	s.mu.Unlock()
	if inRAM || s.folder == "" {
		return inRAM
	}
	touched := os.Chtimes(s.folder.path(name), now, now) == nil
	s.mu.Lock()
	defer s.mu.Unlock()
	if !touched {
		s.disk.remove(name)
	}
	return s.disk.touch(name, now)
}

// Get fills data, and reports whether the record was there, whole and of that size.
func (s *Store) Get(k Key, data []byte) bool {
	name := k.name()
	s.mu.Lock()
	e := s.ram.get(name)
	s.mu.Unlock()
	if e != nil {
		return len(e.data) == len(data) && copy(data, e.data) == len(data)
	}
	if s.folder == "" {
		return false
	}
	if k.open(data, s.folder.read(name, len(data)+overhead)) {
		return true
	}
	s.mu.Lock()
	s.disk.remove(name)
	s.mu.Unlock()
	_ = os.Remove(s.folder.path(name)) // it may be gone
	return false
}

// Put takes charge of data, and returns once RAM is within its limit again.
func (s *Store) Put(k Key, data []byte) {
	s.mu.Lock()
	s.ram.add(&entry{name: k.name(), size: int64(len(data)), used: time.Now(), key: k, data: data})
	limit := s.ram.limit
	s.mu.Unlock()
	s.trimRAM(limit)
}

// Close moves what is in RAM to disk.
func (s *Store) Close() {
	s.Refresh()
	s.trimRAM(0)
}

// relistsPerLimit bounds what other processes can add to the folder before this one counts it.
const relistsPerLimit = 32

func (s *Store) trimRAM(limit int64) {
	s.moving.Lock()
	defer s.moving.Unlock()
	for {
		s.mu.Lock()
		e, room := s.ram.oldestOver(limit), s.disk.limit
		s.mu.Unlock()
		if e == nil {
			return
		}
		file := &entry{name: e.name, size: e.size + int64(overhead), used: e.used}
		if s.unlisted > room/relistsPerLimit {
			s.relist()
		}
		written := file.cost() <= room && s.write(e, file)
		s.mu.Lock()
		if s.ram.remove(e.name); written {
			s.disk.add(file)
		}
		s.mu.Unlock()
	}
}

func (s *Store) write(e, file *entry) bool {
	s.trimDisk(file.cost())
	s.unlisted += file.cost()
	err := s.folder.write(e.name, e.key.seal(e.data), file.used)
	if err != nil {
		s.warnOnce.Do(func() { s.log.Warn("prefixes cannot be kept on disk, and will be computed again", "reason", err) })
	}
	return err == nil
}

// trimDisk removes files until so many more bytes fit.
func (s *Store) trimDisk(more int64) {
	for {
		s.mu.Lock()
		e := s.disk.oldestOver(s.disk.limit - more)
		if e != nil {
			s.disk.remove(e.name)
		}
		s.mu.Unlock()
		if e == nil {
			return
		}
		_ = os.Remove(s.folder.path(e.name)) // another process may have been first
	}
}

// relist takes the folder's word for what is on disk.
func (s *Store) relist() {
	var disk tier
	for _, file := range s.folder.list() {
		disk.add(&entry{name: file.Name(), size: file.Size(), used: file.ModTime()})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	disk.limit = s.disk.limit
	s.disk, s.unlisted = disk, 0
}
