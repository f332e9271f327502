package store

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/zeebo/blake3"

	"github.com/weft/weft/graph"
)

// version1 copies the cache that release 5a940c8 wrote, and returns its folder.
func version1(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, "v1"), os.DirFS("testdata/v1")))
	return dir
}

func repeated(text string, count int) sample {
	data := bytes.Repeat([]byte(text), count)
	return sample{weight{blake3.Sum256(data), int64(len(data))}, data}
}

func TestWeightsCachedByVersion1AreNotSentAgain(t *testing.T) {
	s := open(t, version1(t), 1<<30)
	if entries := list(t, s); len(entries) != 2 {
		t.Errorf("the cache lists %v", entries)
	}
	repeated("whole", 200).expectSent(t, s, 0)
	brokenOff := repeated("partial", 100_000)
	brokenOff.expectSent(t, s, brokenOff.size-chunkBytes, 0)
}

// That release named a log by size and time alone, which another file can share.
func TestHashesRememberedByVersion1AreReadableButTakenAgain(t *testing.T) {
	dir := version1(t)
	logs, _ := filepath.Glob(filepath.Join(dir, "v1", "hashes", "*"))
	old := memoFile{log: logs[0], hashes: map[Hash]Hash{}}
	if old.read(); old.hashes[nameOf("0 5 ")] != nameOf("model") {
		t.Errorf("the log holds %v", old.hashes)
	}
	t.Chdir(dir)
	must(t, os.WriteFile("model.gguf", []byte("other"), 0o600))
	must(t, os.Chtimes("model.gguf", time.Time{}, time.Unix(1_700_000_000, 0)))
	expectHash(t, NewMemo(dir), graph.Origin{Path: "model.gguf"}, "other", true)
	expectHash(t, NewMemo(dir), graph.Origin{Path: "model.gguf"}, "other", false)
	if _, err := os.Stat(old.log); err == nil {
		t.Error("the old log is kept")
	}
}

func TestASpeedMeasuredByVersion1HoldsForItsBuild(t *testing.T) {
	figures := NewFigures(version1(t))
	path := filepath.Join(figures.dir, nameOf("a device").String())
	text, err := os.ReadFile(path)
	must(t, err)
	recent := regexp.MustCompile(`\d{4}-\d\d-\d\d`).ReplaceAll(text, []byte(time.Now().Format(time.DateOnly)))
	ours := regexp.MustCompile(`"\d+\.\d+"`).ReplaceAll(recent, []byte(`"`+thisBuild()+`"`))
	for want, text := range map[float64][]byte{1: recent, 9e9: ours} {
		must(t, os.WriteFile(path, text, 0o600))
		if got, err := figures.Best("a device", func() (float64, error) { return 1, nil }); got != want || err != nil {
			t.Errorf("%s gave %v, %v, want %v", text, got, err, want)
		}
	}
}
