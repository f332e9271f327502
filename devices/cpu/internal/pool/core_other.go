//go:build !linux

package pool

import "runtime"

func yieldCore() { runtime.Gosched() }

func currentCore() int32 { return nowhere }

func (seats) leave() int32 { return nowhere }
