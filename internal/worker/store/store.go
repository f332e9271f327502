// Package store is a worker's cache of weights, named by content, and the
// coordinator's memory of those names. Measured speeds are kept beside them.
//
// Processes share a cache without locks. A file has one writer in its life: it
// grows in partial/ under a name of its own, and moves to weights/ once its
// BLAKE3 hash has been checked. Nothing is synced to disk, since a file that a
// power cut has spoiled fails its checksums like any other damaged file.
package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// layoutVersion is the folder that holds this layout. Another layout takes another.
const layoutVersion = "v1"

var errNotCached = errors.New("the cache has no sound copy of the weight")

// Store is a cache folder. It is safe for concurrent use. A nil Store holds
// nothing, and still verifies what it receives.
type Store struct {
	wholeDir, partialDir string
	capBytes             int64
	disk                 func() (disk, error) // if set, it gives the cap
	growing              sync.Map             // the paths of the partial files that are being written

	mu      sync.Mutex
	inUse   inUse
	room    int64 // what may be added before the folder is measured again
	failure error
}

// Open opens or creates the cache in dir. Weights are added only while they fit
// in capBytes, so with a cap of zero the cache can be read but does not grow.
func Open(dir string, capBytes int64) (*Store, error) {
	root := filepath.Join(dir, layoutVersion)
	s := &Store{wholeDir: filepath.Join(root, "weights"), partialDir: filepath.Join(root, "partial"), capBytes: capBytes}
	if err := s.makeDirs(); err != nil {
		return nil, fmt.Errorf("the weight cache cannot be in %s: %w", dir, err)
	}
	return s, nil
}

// openByDisk is Open with a cap that follows the free space of the folder's disk.
func openByDisk(dir string) (*Store, error) {
	s, err := Open(dir, 0)
	if err != nil {
		return nil, err
	}
	s.disk = func() (disk, error) {
		_ = s.makeDirs() // in case someone has deleted the cache
		return diskOf(s.wholeDir)
	}
	return s, nil
}

// OpenSized opens a user's cache with a cap of size or, if that is nil, by its disk.
func OpenSized(dir string, size *int64) (*Store, error) {
	switch {
	case dir == "":
		return nil, errors.New("this user has no cache folder: name one with --cache-dir")
	case size == nil:
		return openByDisk(dir)
	}
	return Open(dir, *size)
}

func (s *Store) makeDirs() error {
	if err := os.MkdirAll(s.wholeDir, 0o700); err != nil {
		return err
	}
	return os.MkdirAll(s.partialDir, 0o700)
}

// Load copies what the cache holds of a weight into dst, which must allow
// parallel writes. If have is less than size, Receive must supply the rest. The
// only errors are those of dst.
func (s *Store) Load(hash Hash, size int64, dst io.WriterAt) (have int64, err error) {
	if s == nil || size <= 0 {
		return 0, nil
	}
	w := weight{hash, size}
	deliver := func(chunk []byte, offset int64) error { return writeAt(dst, chunk, offset) }
	if info, err := os.Stat(s.wholePath(hash)); err == nil {
		s.noteUse(hash)
		sound, err := w.readWhole(s.wholePath(hash), deliver)
		if err != nil {
			return 0, err
		}
		if sound {
			now := time.Now()
			_ = os.Chtimes(s.wholePath(hash), now, now) // failing only hastens its eviction
			return size, nil
		}
		// With another length it may be the request that is wrong; Receive will tell.
		if info.Size() == storedBytes(size) {
			_ = os.Remove(s.wholePath(hash))
		}
	}
	for _, path := range s.partialPaths(hash) {
		// Never the last chunk: the hash of a partial file has yet to be checked.
		good, err := w.readFile(path, size-1, deliver)
		if err != nil {
			return 0, err
		}
		have = max(have, good)
	}
	return have, nil
}

// Send writes a cached weight's bytes from offset from, which is zero or what
// another cache's Load returned, to dst. It fails at the first damaged chunk.
func (s *Store) Send(hash Hash, size, from int64, dst io.Writer) error {
	if s == nil || from < 0 || from >= size || from%chunkBytes != 0 {
		return errNotCached
	}
	file, err := os.Open(s.wholePath(hash))
	if err != nil {
		return errNotCached
	}
	defer file.Close()
	good, err := weight{hash, size}.readSpan(file, from, size, func(chunk []byte, _ int64) error {
		_, err := dst.Write(chunk)
		return err
	})
	if err == nil && good < size {
		err = errNotCached
	}
	return err
}

// TakeFailure returns and clears the latest reason why a weight was not kept,
// such as a full disk. Such failures do not fail Receive, but deserve a warning.
func (s *Store) TakeFailure() error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	failure := s.failure
	s.failure = nil
	return failure
}

func (s *Store) noteFailure(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = fmt.Errorf("a weight was not cached: %w", err)
}

func (s *Store) wholePath(hash Hash) string { return filepath.Join(s.wholeDir, hash.String()) }

func (s *Store) partialPaths(hash Hash) []string {
	var paths []string
	files, _ := os.ReadDir(s.partialDir) // unreadable is as good as empty
	for _, file := range files {
		if strings.HasPrefix(file.Name(), hash.String()) {
			paths = append(paths, filepath.Join(s.partialDir, file.Name()))
		}
	}
	return paths
}

// removePartials removes a weight's partial files, but for the one at keep.
func (s *Store) removePartials(hash Hash, keep string) {
	for _, path := range s.partialPaths(hash) {
		if path != keep {
			_ = os.Remove(path) // else eviction gets it
		}
	}
}

// Keeps reports whether the cache takes in weights at all.
func (s *Store) Keeps() bool { return s != nil && (s.capBytes > 0 || s.disk != nil) }
