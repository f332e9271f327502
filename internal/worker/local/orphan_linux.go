package local

import (
	"os/exec"
	"syscall"
)

// dieWithParent ends even a child that is stopped, and so cannot read its pipe.
func dieWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
