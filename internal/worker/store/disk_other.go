//go:build !linux && !windows

package store

import "golang.org/x/sys/unix"

func diskOf(dir string) (disk, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	return disk{total: int64(fs.Blocks) * int64(fs.Bsize), free: int64(fs.Bavail) * int64(fs.Bsize)}, err
}
