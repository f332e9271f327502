package cluster

import (
	"maps"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/split"
)

// maxRunSizes bounds the sizes of run that are told apart in a period.
const maxRunSizes = 256

// trafficLog counts a program's runs by their size, in this period and the one before.
type trafficLog struct {
	mu           sync.Mutex
	latest, past map[uint64]split.Traffic
	began        time.Time
}

// note counts a run with those whose parameters are within a factor of two of its own.
func (l *trafficLog) note(params []int64, overlap int) {
	key := uint64(overlap)
	for _, value := range params {
		key = key*67 + uint64(bits.Len64(uint64(value)))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if t, known := l.latest[key]; l.latest != nil && (known || len(l.latest) < maxRunSizes) {
		l.latest[key] = split.Traffic{Params: params, Overlap: max(overlap, 1), Count: t.Count + 1}
	}
}

// age begins a new period if one is due. Nothing is counted before the first.
func (l *trafficLog) age(now time.Time, period time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.began) >= period {
		l.latest, l.past, l.began = map[uint64]split.Traffic{}, l.latest, now
	}
}

func (l *trafficLog) recent() []split.Traffic {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Values(l.past)), maps.Values(l.latest))
}
