// Package filestamp tells the versions of a file apart without reading it.
package filestamp

import (
	"cmp"
	"fmt"
	"os"
	"time"
)

// Stamp describes a file at one moment. Its times are in nanoseconds since 1970.
type Stamp struct {
	Size, Modified int64
	// Changed is the status change time. Every write moves it and, unlike Modified,
	// no program can set it back. A rename or a chmod moves it too.
	Changed      int64
	Inode, Links uint64
}

// Of returns the stamp of an open file, which may have lost its name since.
func Of(f *os.File) (Stamp, error) {
	conn, err := f.SyscallConn()
	if err != nil {
		return Stamp{}, err
	}
	var s Stamp
	var statErr error
	err = conn.Control(func(fd uintptr) { s, statErr = fstat(fd) })
	if err = cmp.Or(err, statErr); err != nil {
		return Stamp{}, &os.PathError{Op: "stat", Path: f.Name(), Err: err}
	}
	return s, nil
}

// At returns the stamp of the file that path names now.
func At(path string) (Stamp, error) {
	s, err := stat(path)
	if err != nil {
		return Stamp{}, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return s, nil
}

// String names the version, and can be part of a file's name.
func (s Stamp) String() string {
	return fmt.Sprintf("%d.%d.%d.%d", s.Size, s.Modified, s.Changed, s.Inode)
}

// Settle waits out the clock tick in which the file last changed, since another
// write in that tick would leave the stamp as it is.
func (s Stamp) Settle() {
	last, tick := cmp.Or(s.Changed, s.Modified), 20*time.Millisecond
	if last%int64(time.Second) == 0 {
		tick = 2 * time.Second // as on FAT
	}
	if age := time.Since(time.Unix(0, last)); age >= 0 {
		time.Sleep(tick - age)
	}
}
