package store

import "testing"

func TestWeightsThatAreWrittenDirectlyAreKeptAndResumed(t *testing.T) {
	for _, size := range []int64{minDirectBytes, 3*blockBytes - 12*crcBytes, (maxDirectWrites+5)*blockBytes + 1} {
		w, s := newSample(1, size), open(t, t.TempDir(), 1<<30)
		w.expectSent(t, s, size, 0)
		s = open(t, t.TempDir(), 1<<30)
		w.breakOff(t, s, w.data[:5*chunkBytes+9])
		w.breakOff(t, s, w.data[:chunkBytes])
		w.expectSent(t, s, size-5*chunkBytes, 0)
	}
}
