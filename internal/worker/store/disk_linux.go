package store

import "golang.org/x/sys/unix"

// diskOf counts in fragments, since shared folders of virtual machines report a far larger block.
func diskOf(dir string) (disk, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	return disk{total: int64(fs.Blocks) * int64(fs.Frsize), free: int64(fs.Bavail) * int64(fs.Frsize)}, err //nolint:unconvert // the types differ by processor
}
