// Package userkey keeps the file with the key that a user's programs share when
// they are given none.
package userkey

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Ephemeral is the text of a key to use in place of the file, or empty. Only
// tests set it, by importing package ephemeral.
var Ephemeral string

// Path is where the key is kept.
func Path() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "weft", "local.key"), err
}

// Ensure writes text to path unless a file is there, and checks that only its
// owner can use the file.
func Ensure(path string, text []byte) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = create(path, text); err == nil {
			info, err = os.Stat(path)
		}
	}
	if err != nil {
		return err
	}
	if !IsPrivate(info) {
		return fmt.Errorf("other users can open %s: delete it to get a new one", path)
	}
	return nil
}

// IsPrivate reports whether a file is closed to other users. On Windows a file
// has its folder's access list, which the mode does not show.
func IsPrivate(info fs.FileInfo) bool {
	return runtime.GOOS == "windows" || info.Mode().Perm()&0o077 == 0
}

// create links a finished file into place. A link never replaces a file, so of
// programs that start at once, one wins and all read the same whole key.
func create(path string, text []byte) error {
	if err := write(path, text, os.Link); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Replace puts at path a file that only its owner can use. A reader never sees half of it.
func Replace(path string, text []byte) error { return write(path, text, os.Rename) }

func write(path string, text []byte, place func(finished, path string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*") // with mode 0600
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(text)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return place(f.Name(), path)
}
