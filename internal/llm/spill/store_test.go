package spill

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
)

const recordSize = 64 << 10

func content(i int) []byte { return bytes.Repeat([]byte{byte(i), 'x'}, recordSize/2) }

// openFor has room for so many records in RAM, and on disk.
func openFor(t *testing.T, dir string, ram, disk int64) *Store {
	t.Helper()
	s, err := Open(Options{CacheDir: dir, RAM: ram * recordSize, Size: ram*recordSize + disk*(recordSize+int64(overhead))})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func put(s *Store, records ...int) {
	for _, i := range records {
		s.Put(Key{byte(i)}, content(i))
	}
}

func wantRecords(t *testing.T, s *Store, want ...int) {
	t.Helper()
	var got []int
	for i := range 100 {
		data := make([]byte, recordSize)
		if !s.Get(Key{byte(i)}, data) {
			continue
		}
		if got = append(got, i); !bytes.Equal(data, content(i)) {
			t.Errorf("record %d has other bytes", i)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the store has %v, want %v", got, want)
	}
}

func TestTheLeastRecentlyUsedGoToDiskAndThenAway(t *testing.T) {
	dir := t.TempDir()
	s := openFor(t, dir, 2, 3)
	if put(s, 1, 2); len(s.folder.list()) != 0 {
		t.Error("records that fit in RAM were written")
	}
	put(s, 3, 4, 5)
	s.Touch(Key{1})
	put(s, 6)
	wantRecords(t, s, 1, 3, 4, 5, 6)
	s.Close()
	wantRecords(t, openFor(t, dir, 0, 3), 1, 5, 6)
	wantRecords(t, openFor(t, dir, 0, 1), 6)
}

func TestAStoreThatFitsInRAMWritesNothing(t *testing.T) {
	dir := t.TempDir()
	s := openFor(t, dir, 2, 0)
	put(s, 1, 2, 3)
	wantRecords(t, s, 2, 3)
	s.Close()
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		t.Errorf("it left %v", entries)
	}
}

func TestFilesAreSealedAndTheirOwnersAlone(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "prefixes"), 0o755); err != nil {
		t.Fatal(err)
	}
	s := openFor(t, dir, 0, 1)
	put(s, 1)
	path := s.folder.path(Key{1}.name())
	if file, err := os.ReadFile(path); err != nil || bytes.Contains(file, content(1)[:16]) {
		t.Errorf("the file is not sealed: %v", err)
	}
	for _, path := range []string{path, filepath.Dir(path)} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestADamagedCutOrForeignFileIsAMiss(t *testing.T) {
	good := Key{1}.seal(content(1))
	for name, file := range map[string][]byte{
		"empty":         nil,
		"cut":           good[:len(good)-1],
		"longer":        append(bytes.Clone(good), 0),
		"damaged":       slices.Concat(good[:99], []byte{^good[99]}, good[100:]),
		"other version": bytes.Replace(good, []byte("prefix 1"), []byte("prefix 2"), 1),
		"other key":     Key{2}.seal(content(1)),
	} {
		t.Run(name, func(t *testing.T) {
			s := openFor(t, t.TempDir(), 0, 1)
			put(s, 1)
			if err := os.WriteFile(s.folder.path(Key{1}.name()), file, 0o600); err != nil {
				t.Fatal(err)
			}
			if wantRecords(t, s); s.Has(Key{1}) || len(s.folder.list()) > 0 {
				t.Error("the record was not dropped")
			}
		})
	}
}

func TestClearingReachesARunningStore(t *testing.T) {
	dir := t.TempDir()
	s := openFor(t, dir, 1, 2)
	put(s, 1, 2)
	if freed, err := Clear(dir); err != nil || freed != int64(recordSize+overhead) {
		t.Errorf("Clear = %d, %v", freed, err)
	}
	s.Refresh()
	put(s, 3, 4)
	wantRecords(t, s, 3, 4)
}

func TestStoresThatShareAFolderShareItsLimit(t *testing.T) {
	dir := t.TempDir()
	var writers sync.WaitGroup
	for _, s := range []*Store{openFor(t, dir, 1, 8), openFor(t, dir, 1, 8)} {
		for half := range 2 {
			writers.Go(func() {
				for i := range 20 {
					k := Key{byte(2*i + half)}
					s.Put(k, content(i))
					s.Touch(k)
					s.Get(k, make([]byte, recordSize))
				}
			})
		}
	}
	if writers.Wait(); len(folderIn(dir).list()) > 8+2 {
		t.Errorf("the folder has %d files", len(folderIn(dir).list()))
	}
}

func FuzzOpen(f *testing.F) {
	record := []byte("the state of a page")
	f.Add(Key{1}.seal(record), uint8(len(record)))
	f.Add(Key{2}.seal(record), uint8(len(record)))
	f.Add([]byte(header), uint8(0))
	f.Fuzz(func(t *testing.T, file []byte, size uint8) {
		if data := make([]byte, size); (Key{1}).open(data, file) && !bytes.Equal(data, record) {
			t.Errorf("%q was taken for a record", data)
		}
	})
}
