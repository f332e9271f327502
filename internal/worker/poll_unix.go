//go:build unix

package worker

import (
	"os"
	"syscall"
)

// poller lets Go's scheduler look at the network without ever letting it sleep. A goroutine
// that only yielded would keep it from looking, so this one waits for a pipe that is ready.
type poller struct {
	in, out *os.File
	raw     syscall.RawConn
	outFD   int
	written bool
	step    func(fd uintptr) bool
}

// newPoller returns nil, which does not poll, if the process has no descriptors to spare.
func newPoller() *poller {
	in, out, err := os.Pipe()
	if err != nil {
		return nil
	}
	p := &poller{in: in, out: out, outFD: int(out.Fd())}
	p.raw, _ = in.SyscallConn() // fails only for a nil file
	p.step = func(fd uintptr) (done bool) {
		var one [1]byte
		if p.written = !p.written; p.written {
			_, err := syscall.Write(p.outFD, one[:])
			return err != nil
		}
		_, _ = syscall.Read(int(fd), one[:])
		return true
	}
	return p
}

func (p *poller) turn() bool {
	if p == nil {
		return false
	}
	return p.raw.Read(p.step) == nil && !p.written
}

func (p *poller) close() {
	if p != nil {
		_, _ = p.in.Close(), p.out.Close()
	}
}
