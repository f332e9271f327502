package store

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/zeebo/blake3"

	"github.com/weft/weft/graph"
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
	stamp  stamp
	log    string // empty if there is none
	hashes map[Hash]Hash
}

// stamp tells a file's versions apart.
type stamp struct{ size, modified int64 }

// NewMemo returns a memo kept under dir, or only in memory if dir is empty.
func NewMemo(dir string) *Memo {
	if dir != "" {
		dir = filepath.Join(dir, layoutVersion, "hashes")
	}
	return &Memo{dir: dir, files: map[string]*memoFile{}}
}

// Hash returns the hash of the first size bytes of src. It reads them unless src
// is a graph.FileSource whose file has the size and time that it had before.
func (m *Memo) Hash(src graph.Source, size int64) (Hash, error) {
	fileSource, ok := src.(graph.FileSource)
	if m == nil || !ok {
		return Sum(src, size)
	}
	origin := fileSource.Origin()
	before, ok := stampOf(origin.Path)
	if !ok {
		return Sum(src, size)
	}
	key := nameOf(fmt.Sprintf("%d %d %s", origin.Offset, size, origin.Transform))
	if hash, ok := m.recall(origin.Path, before, key); ok {
		return hash, nil
	}
	before.settle()
	hash, err := Sum(src, size)
	if after, _ := stampOf(origin.Path); err == nil && after == before {
		m.remember(origin.Path, before, key, hash)
	}
	return hash, err
}

// Forget drops the hashes from src's file. It is the answer to ErrMismatch,
// which a file rewritten with its old size and time would cause for ever.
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

// recall trusts only the version of a file that this memo saw first: once a file
// has been replaced, a source may be reading either the old one or the new.
func (m *Memo) recall(path string, version stamp, key Hash) (Hash, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	file := m.files[path]
	if file == nil {
		file = &memoFile{stamp: version, hashes: map[Hash]Hash{}}
		m.files[path] = file
		if m.dir != "" {
			file.log = filepath.Join(m.dir, fmt.Sprintf("%s.%d.%d", nameOf(path), version.size, version.modified))
			file.read()
		}
	}
	hash, ok := file.hashes[key]
	return hash, ok && file.stamp == version
}

func (m *Memo) remember(path string, version stamp, key, hash Hash) {
	m.mu.Lock()
	defer m.mu.Unlock()
	file := m.files[path]
	if file == nil || file.stamp != version {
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

func stampOf(path string) (stamp, bool) {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}, false
	}
	return stamp{info.Size(), info.ModTime().UnixNano()}, true
}

// settle waits out the clock tick in which the file was written, since another
// write in that tick would leave the stamp as it is.
func (s stamp) settle() {
	tick := 20 * time.Millisecond
	if s.modified%int64(time.Second) == 0 {
		tick = 2 * time.Second // as on FAT
	}
	if age := time.Since(time.Unix(0, s.modified)); age >= 0 {
		time.Sleep(tick - age)
	}
}
