//go:build !linux

package main

import (
	"errors"
	"syscall"
	"time"
)

// These only let the program build, so that it can say that it needs Linux.

const freeze = syscall.Signal(-1)

func touchMemory(int) error { return errors.ErrUnsupported }

func sleepUntil(due time.Time) { time.Sleep(time.Until(due)) }

func dropFromPageCache(string) error { return nil }
