package store

import (
	"bytes"
	"errors"
	"syscall"
	"testing"
)

// A limit on file size makes a write fail part-way, as a full disk does.
func TestADiskThatFillsInMidWriteFailsNoLoad(t *testing.T) {
	w, s := newSample(1, 4*chunkBytes), open(t, t.TempDir(), 1<<30)
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	dst := make(memory, w.size)
	err := s.Receive(w.hash, w.size, 0, bytes.NewReader(w.data), writerFunc(func(p []byte, offset int64) (int, error) {
		return copy(dst[offset:], p), syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 2 * chunkBytes, Max: limit.Max})
	}))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	must(t, err)
	if failure := s.TakeFailure(); !bytes.Equal(dst, w.data) || !errors.Is(failure, syscall.EFBIG) || len(list(t, s)) != 0 {
		t.Errorf("failure %v left %v", failure, list(t, s))
	}
	w.expectSent(t, s, w.size, 0)
}
