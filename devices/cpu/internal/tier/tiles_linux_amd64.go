package tier

import (
	"sync"

	"golang.org/x/sys/unix"
)

// mayUseTiles asks Linux to let the process use AMX, as it must before the first instruction.
var mayUseTiles = sync.OnceValue(func() bool {
	const requestPermission, tileData = 0x1023, 18 // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
	_, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return errno == 0
})
