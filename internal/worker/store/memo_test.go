package store

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/zeebo/blake3"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/filestamp"
)

type watchedSource struct {
	text   string
	origin graph.Origin
	read   bool
}

func (s *watchedSource) Origin() graph.Origin { return s.origin }

func (s *watchedSource) ReadAt(p []byte, offset int64) (int, error) {
	s.read = true
	return strings.NewReader(s.text).ReadAt(p, offset)
}

func expectHash(t *testing.T, m *Memo, origin graph.Origin, text string, wantRead bool) {
	t.Helper()
	src := &watchedSource{text: text, origin: origin}
	if hash, err := m.Hash(src, int64(len(text))); err != nil || hash != blake3.Sum256([]byte(text)) || src.read != wantRead {
		t.Errorf("%q at %v gave %v, %v, read: %t", text, origin, hash, err, src.read)
	}
}

func writeModel(t *testing.T, path string, age time.Duration) graph.Origin {
	t.Helper()
	must(t, os.WriteFile(path, []byte("model"), 0o600))
	must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
	return graph.Origin{Path: path}
}

func TestAWarmMemoReadsNoWeights(t *testing.T) {
	dir := t.TempDir()
	path := writeModel(t, filepath.Join(dir, "model"), 0).Path
	for _, cold := range []bool{true, false} {
		var processes sync.WaitGroup
		for text, origin := range map[string]graph.Origin{
			"mo": {Path: path}, "mod": {Path: path}, "od": {Path: path, Offset: 1}, "MO": {Path: path, Transform: "upper"},
		} {
			processes.Go(func() { expectHash(t, NewMemo(dir), origin, text, cold) })
		}
		processes.Wait()
	}
}

func TestAChangedFileIsHashedAgain(t *testing.T) {
	dir := t.TempDir()
	running, origin := NewMemo(dir), writeModel(t, filepath.Join(dir, "model"), time.Hour)
	expectHash(t, running, origin, "old", true)
	writeModel(t, origin.Path, time.Minute)
	expectHash(t, running, origin, "old", true) // a source that still has the old file open
	expectHash(t, NewMemo(dir), origin, "new", true)
	expectHash(t, NewMemo(dir), origin, "new", false)
	if logs, _ := os.ReadDir(running.dir); len(logs) != 1 {
		t.Errorf("kept %d logs", len(logs))
	}
	running.Forget(&watchedSource{origin: origin})
	expectHash(t, running, origin, "NEW", true)
}

func TestADamagedMemoIsIgnored(t *testing.T) {
	dir := t.TempDir()
	m, origin := NewMemo(dir), writeModel(t, filepath.Join(dir, "model"), time.Hour)
	expectHash(t, m, origin, "model", true)
	log := m.files[origin.Path].log
	good, err := os.ReadFile(log)
	must(t, err)
	for _, damaged := range [][]byte{good[:100], bytes.Replace(good, []byte(nameOf("model").String()), []byte(nameOf("other").String()), 1)} {
		must(t, os.WriteFile(log, damaged, 0o600))
		expectHash(t, NewMemo(dir), origin, "model", true)
		expectHash(t, NewMemo(dir), origin, "model", false)
	}
}

func TestAMemoWorksWithoutAFolder(t *testing.T) {
	origin := writeModel(t, filepath.Join(t.TempDir(), "model"), time.Hour)
	for _, m := range []*Memo{NewMemo(""), NewMemo(origin.Path)} {
		expectHash(t, m, origin, "model", true)
		expectHash(t, m, origin, "model", false)
	}
}

func TestAFileThatKeepsItsPathSizeAndTimeIsHashedAgain(t *testing.T) {
	dir, then := t.TempDir(), time.Now().Add(-time.Hour)
	path := filepath.Join(dir, "model")
	for i, written := range []string{path, path, path + ".new"} {
		text := strconv.Itoa(i)
		must(t, os.WriteFile(written, []byte(text), 0o600))
		must(t, os.Chtimes(written, then, then))
		must(t, os.Rename(written, path))
		expectHash(t, NewMemo(dir), graph.Origin{Path: path}, text, true)
		expectHash(t, NewMemo(dir), graph.Origin{Path: path}, text, false)
	}
}

func TestEachOpenVersionOfAFileHasItsOwnHashes(t *testing.T) {
	dir := t.TempDir()
	open := func(age time.Duration) graph.Origin {
		origin := writeModel(t, filepath.Join(dir, "model"), age)
		stamp, err := filestamp.At(origin.Path)
		must(t, err)
		origin.Version = stamp.String()
		return origin
	}
	m, old := NewMemo(dir), open(time.Hour)
	fresh := open(time.Minute) // before the old one was first hashed
	expectHash(t, m, old, "old", true)
	expectHash(t, m, fresh, "new", true)
	expectHash(t, m, old, "old", true)
	expectHash(t, NewMemo(dir), fresh, "new", false)
	fresh = open(time.Second)
	expectHash(t, m, fresh, "NEW", true)
	expectHash(t, m, fresh, "NEW", false)
}
