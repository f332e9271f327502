//go:build unix

package server

import (
	"os"
	"os/exec"
	"syscall"
)

// watchdog becomes the program, and leaves a shell that kills the process group when
// its input closes. The system closes that however the worker ends.
const watchdog = `ulimit -S -c 0; exec 3<&0 </dev/null; { read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 & exec "$@" 3<&-`

func guarded(path string, args []string) *exec.Cmd {
	cmd := exec.Command("/bin/sh", append([]string{"-c", watchdog, "weft-watchdog", path}, args...)...)
	// A group of its own also keeps Ctrl-C from the server while the worker drains.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

func startGuarded(cmd *exec.Cmd) (release func(), err error) {
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() { lifeline.Close() }, cmd.Start()
}

// reap collects the watchdog, which falls to a worker that is a container's first process.
func reap(group int) {
	for os.Getpid() == 1 {
		if _, err := syscall.Wait4(-group, nil, 0, nil); err != nil && err != syscall.EINTR {
			return
		}
	}
}
