package store

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/zeebo/blake3"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/filestamp"
)

// Memo remembers the hashes of weights in files, so that a warm start reads no
// weights. It is safe for concurrent use, also by several processes. Trouble
// with its folder costs time and is no error.
type Memo struct {
	dir string

	mu    sync.Mutex
	files map[string]*memoFile // by the model file's path
}

// memoFile holds the hashes from one version of one model file. On disk it is a
// log of lines, each with a key, a hash and a checksum.
type memoFile struct {
	stamp  filestamp.Stamp
	log    string // empty if there is none
	hashes map[Hash]Hash
}

// NewMemo returns a memo kept under dir, or only in memory if dir is empty.
func NewMemo(dir string) *Memo {
	if dir != "" {
		dir = filepath.Join(dir, layoutVersion, "hashes")
	}
	return &Memo{dir: dir, files: map[string]*memoFile{}}
}

// Hash returns the hash of the first size bytes of src. It reads them unless src
// is a graph.FileSource whose file is the version that was hashed before.
func (m *Memo) Hash(src graph.Source, size int64) (Hash, error) {
	origin, before, ok := fileOf(src)
	if m == nil || !ok {
		return Sum(src, size)
	}
	key := nameOf(fmt.Sprintf("%d %d %s", origin.Offset, size, origin.Transform))
	if hash, ok := m.recall(origin, before, key); ok {
		return hash, nil
	}
	before.Settle()
	hash, err := Sum(src, size)
	if _, after, _ := fileOf(src); err == nil && after == before {
		m.remember(origin.Path, before, key, hash)
	}
	return hash, err
}

// fileOf returns src's origin and the stamp of its file. It reports false if src has
// no file, or has opened another version than the one that is now at its path.
func fileOf(src graph.Source) (graph.Origin, filestamp.Stamp, bool) {
	fileSource, ok := src.(graph.FileSource)
	if !ok {
		return graph.Origin{}, filestamp.Stamp{}, false
	}
	origin := fileSource.Origin()
	stamp, err := filestamp.At(origin.Path)
	return origin, stamp, err == nil && (origin.Version == "" || origin.Version == stamp.String())
}

// Untouched reports whether src reads a file that nothing has touched since it was opened.
func Untouched(src graph.Source) bool {
	origin, _, ok := fileOf(src)
	return ok && origin.Version != ""
}

// Forget drops the hashes from src's file. It is the answer to ErrMismatch,
// which a file that changed and kept its stamp would cause for ever.
func (m *Memo) Forget(src graph.Source) {
	fileSource, ok := src.(graph.FileSource)
	if m == nil || !ok {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.files, fileSource.Origin().Path)
	m.removeLogs(fileSource.Origin().Path, "")
}

// recall finds a hash from one version of a file. A source that does not name its
// version may be reading the old file or the new once that has been replaced, so
// only the version that this memo saw first is trusted for it.
func (m *Memo) recall(origin graph.Origin, stamp filestamp.Stamp, key Hash) (Hash, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	file := m.files[origin.Path]
	if file == nil || file.stamp != stamp && origin.Version != "" {
		file = &memoFile{stamp: stamp, hashes: map[Hash]Hash{}}
		m.files[origin.Path] = file
		if m.dir != "" {
			file.log = filepath.Join(m.dir, fmt.Sprintf("%s.%s", nameOf(origin.Path), stamp))
			file.read()
		}
	}
	hash, ok := file.hashes[key]
	return hash, ok && file.stamp == stamp
}

func (m *Memo) remember(path string, stamp filestamp.Stamp, key, hash Hash) {
	m.mu.Lock()
	defer m.mu.Unlock()
	file := m.files[path]
	if file == nil || file.stamp != stamp {
		return
	}
	if file.log != "" {
		if len(file.hashes) == 0 {
			_ = os.MkdirAll(m.dir, 0o700)
			m.removeLogs(path, file.log)
		}
		// One write, which begins with a line break in case the last one was cut off.
		if log, err := os.OpenFile(file.log, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
			_, _ = log.WriteString("\n" + memoLine(key, hash))
			_ = log.Close()
		}
	}
	file.hashes[key] = hash
}

// removeLogs removes the logs of a model file's versions, but for the one at keep.
func (m *Memo) removeLogs(path, keep string) {
	logs, _ := os.ReadDir(m.dir)
	for _, log := range logs {
		if name := filepath.Join(m.dir, log.Name()); name != keep && strings.HasPrefix(log.Name(), nameOf(path).String()) {
			_ = os.Remove(name)
		}
	}
}

func (f *memoFile) read() {
	text, _ := os.ReadFile(f.log)
	for line := range strings.SplitSeq(string(text), "\n") {
		if fields := strings.Fields(line); len(fields) == 3 {
			key, _ := parseHash(fields[0])
			if hash, _ := parseHash(fields[1]); line == memoLine(key, hash) {
				f.hashes[key] = hash
			}
		}
	}
}

func memoLine(key, hash Hash) string {
	line := key.String() + " " + hash.String()
	return fmt.Sprintf("%s %08x", line, crc32.Checksum([]byte(line), castagnoli))
}

func nameOf(text string) Hash { return blake3.Sum256([]byte(text)) }
