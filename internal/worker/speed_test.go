package worker

import (
	"testing"
	"time"
)

func TestAProbeCountsSlowPiecesButNotInterruptedOnes(t *testing.T) {
	for want, times := range map[time.Duration][]time.Duration{
		7:   {7},
		0:   {0, 0, 0},
		125: {150, 100, 150, 100},
		120: {100, 4000, 140, 100, 140, 3000},
	} {
		if got := undisturbedMean(times); got != want {
			t.Errorf("%d: got %d, want %d", times, got, want)
		}
	}
}
