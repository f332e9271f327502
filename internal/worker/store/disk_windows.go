package store

import "golang.org/x/sys/windows"

func diskOf(dir string) (disk, error) {
	path, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return disk{}, err
	}
	var free, total uint64
	err = windows.GetDiskFreeSpaceEx(path, &free, &total, nil)
	return disk{total: int64(total), free: int64(free)}, err
}
