//go:build !linux

package pool

func currentCore() int32 { return nowhere }

func (seats) leave() int32 { return nowhere }
