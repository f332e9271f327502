//go:build !linux

package main

import (
	"errors"
	"syscall"
)

// These only let the program build, so that it can say that it needs Linux.

const freeze = syscall.Signal(-1)

func touchMemory(int) error { return errors.ErrUnsupported }
