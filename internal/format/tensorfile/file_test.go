package tensorfile_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/tensorfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type change func(path string) error

func write(text string) change {
	return func(path string) error { return os.WriteFile(path, []byte(text), 0o600) }
}

func overwriteKeepingTime(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return errors.Join(write("new bytes")(path), os.Chtimes(path, time.Time{}, info.ModTime()))
}

func replace(path string) error {
	return errors.Join(write("new bytes")(path+".new"), os.Rename(path+".new", path))
}

func open(t *testing.T) *tensorfile.File {
	path := filepath.Join(t.TempDir(), "model")
	must(t, write("old bytes")(path))
	f, err := tensorfile.Open(path)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func wantChanged(t *testing.T, f *tensorfile.File) {
	t.Helper()
	for name, r := range map[string]io.Reader{"the file": f, "a section": io.NewSectionReader(f.Section(0, 3), 0, 3)} {
		if n, err := io.ReadFull(r, make([]byte, 3)); n != 0 || !errors.Is(err, graph.ErrSourceChanged) || !strings.Contains(err.Error(), f.Name()) {
			t.Errorf("%s gave %d bytes and %v", name, n, err)
		}
	}
}

func wantOld(t *testing.T, f *tensorfile.File) {
	t.Helper()
	if got, err := io.ReadAll(io.NewSectionReader(f.Section(0, 3), 0, 3)); string(got) != "old" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAFileThatIsWrittenToCannotBeRead(t *testing.T) {
	for name, change := range map[string]change{
		"overwritten": write("new bytes"), "cut short": write("new"), "emptied": write(""), "grown": write("new bytes, and more"),
		"overwritten with its old time": overwriteKeepingTime,
	} {
		t.Run(name, func(t *testing.T) {
			f := open(t)
			wantOld(t, f)
			must(t, change(f.Name()))
			wantChanged(t, f)
		})
	}
}

func TestAFileThatLosesItsNameReadsAsBefore(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not rename or remove an open file")
	}
	for name, change := range map[string]change{
		"replaced": replace, "removed": os.Remove,
		"renamed": func(path string) error { return os.Rename(path, path+".old") },
		"linked":  func(path string) error { return os.Link(path, path+".backup") },
	} {
		t.Run(name, func(t *testing.T) {
			f := open(t)
			must(t, change(f.Name()))
			wantOld(t, f)
			wantOld(t, f)
		})
	}
	t.Run("until it is written to under its new name", func(t *testing.T) {
		f := open(t)
		must(t, os.Rename(f.Name(), f.Name()+".old"))
		wantOld(t, f)
		must(t, overwriteKeepingTime(f.Name()+".old"))
		wantChanged(t, f)
	})
}

func TestAChangeToAFoldersSettingsIsNoticed(t *testing.T) {
	for _, change := range []change{write("{}"), overwriteKeepingTime, replace, os.Remove} {
		dir := t.TempDir()
		settings, notes := filepath.Join(dir, "tokenizer.json"), filepath.Join(dir, "notes.txt")
		must(t, errors.Join(write("old bytes")(settings), write("old bytes")(notes)))
		check := tensorfile.WatchSettings(dir)
		must(t, errors.Join(change(notes), check(), change(settings)))
		if err := check(); !errors.Is(err, graph.ErrSourceChanged) || !strings.Contains(err.Error(), settings) {
			t.Errorf("got %v", err)
		}
	}
}
