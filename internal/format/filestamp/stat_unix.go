//go:build unix

package filestamp

import "golang.org/x/sys/unix"

func fstat(fd uintptr) (Stamp, error) {
	var s unix.Stat_t
	err := unix.Fstat(int(fd), &s)
	return stampOf(&s), err
}

func stat(path string) (Stamp, error) {
	var s unix.Stat_t
	err := unix.Stat(path, &s)
	return stampOf(&s), err
}

func stampOf(s *unix.Stat_t) Stamp {
	links := uint64(s.Nlink) //nolint:unconvert // its type differs between systems
	return Stamp{Size: s.Size, Modified: s.Mtim.Nano(), Changed: s.Ctim.Nano(), Inode: s.Ino, Links: links}
}
