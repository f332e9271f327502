//go:build !linux

package pool

import "runtime"

func yieldCore() { runtime.Gosched() }
