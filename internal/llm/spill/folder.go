package spill

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// folder is where the files are. Every file in it is the store's, whatever its version.
type folder string

func folderIn(cacheDir string) folder { return folder(filepath.Join(cacheDir, "prefixes")) }

// markName is a file of random text, whose loss tells a running store that it was cleared.
const markName = "mark"

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

// mark returns the folder's mark, and first makes the folder and the mark if there is none.
func (f folder) mark() (string, error) {
	if mark, err := os.ReadFile(f.path(markName)); !errors.Is(err, fs.ErrNotExist) {
		return string(mark), err
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return "", err
	}
	mark := rand.Text()
	return mark, f.write(markName, []byte(mark), time.Now())
}

// write does not sync: a file that a crash cuts short is a miss.
func (f folder) write(name string, data []byte, used time.Time) error {
	file, err := os.CreateTemp(string(f), "partial-") // for its owner alone
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close(), os.Chtimes(file.Name(), used, used)); err == nil {
		err = os.Rename(file.Name(), f.path(name))
	}
	if err != nil {
		_ = os.Remove(file.Name()) // or else it is evicted like any other
	}
	return err
}

// read returns a file that has just so many bytes, or nil.
func (f folder) read(name string, size int) []byte {
	if info, err := os.Lstat(f.path(name)); err != nil || !info.Mode().IsRegular() || info.Size() != int64(size) {
		return nil
	}
	file, err := os.Open(f.path(name))
	if err != nil {
		return nil
	}
	defer file.Close()
	data := make([]byte, size)
	if _, err := io.ReadFull(file, data); err != nil {
		return nil
	}
	return data
}

// list returns the files but for the mark, the least recently used first.
func (f folder) list() (files []fs.FileInfo) {
	entries, _ := os.ReadDir(string(f)) // a folder that is gone is empty
	for _, e := range entries {
		if info, err := e.Info(); err == nil && e.Name() != markName {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return files
}

// Clear removes the prefixes that are kept under a cache folder, and returns their size.
// Stores that use the folder forget what they have in RAM too.
func Clear(cacheDir string) (bytes int64, err error) {
	f := folderIn(cacheDir)
	for _, file := range f.list() {
		bytes += file.Size()
	}
	return bytes, os.RemoveAll(string(f))
}
