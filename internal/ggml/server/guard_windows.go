package server

import (
	"errors"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

func guarded(path string, args []string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	// A group of its own keeps Ctrl-C from the server while the worker drains.
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
	return cmd
}

// startGuarded puts the process in a job that ends with its one handle, which the
// system closes however the worker ends. A crash in the job opens no dialog.
func startGuarded(cmd *exec.Cmd) (release func(), err error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	release = func() { _ = windows.CloseHandle(job) } // it is valid
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | windows.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		release()
		return nil, err
	}
	var refused error
	err = cmd.Process.WithHandle(func(handle uintptr) { refused = windows.AssignProcessToJobObject(job, windows.Handle(handle)) })
	if err = errors.Join(err, refused); err != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		release()
		return nil, err
	}
	return release, nil
}

func reap(int) {}
