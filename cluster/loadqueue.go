package cluster

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/net/protocol"
)

const (
	// maxSources is how many other workers supply one at a time.
	maxSources = 3
	// fetchGrace is how long a fetch has to get up to speed, and fetchSilence how long it may stand still.
	fetchGrace, fetchSilence = time.Second, 2 * time.Second
	// assumedRate stands for the coordinator's bytes a second until they have been measured.
	assumedRate = 10e6
)

// loadQueue deals out what one worker needs among those who can supply it: the
// coordinator, and other workers that have it cached. Each takes more as it
// finishes, so the work divides by their speeds. It has no I/O and no clock.
type loadQueue struct {
	mu sync.Mutex
	// The largest go first, so that none is left to finish alone.
	direct  []need // only the coordinator has these
	offered []need
	holders map[string][]*peer // of the offered, by name
	// left is the bytes of weights that have not arrived, and sending those that the coordinator has begun.
	left, sending int64
	sent, fetched throughput
}

// throughput is the bytes that a kind of source has delivered, and by when in the load.
type throughput struct {
	bytes int64
	by    time.Duration
}

// rate is 0 until there is enough to go by.
func (t throughput) rate() float64 {
	if t.bytes < minFetchBytes {
		return 0
	}
	return float64(t.bytes) / t.by.Seconds()
}

// transfer is a need, and the worker to fetch it from, if any.
type transfer struct {
	need
	source *peer
}

func largestFirst(a, b need) int { return cmp.Compare(b.size, a.size) }

// newLoadQueue also returns the workers that it will use, which are those that have
// the most. Something must take from the queue for each of them.
func newLoadQueue(list []need, holders map[string][]*peer) (q *loadQueue, sources []*peer) {
	q = &loadQueue{holders: map[string][]*peer{}}
	bytes := map[*peer]int64{}
	for _, n := range list {
		for _, p := range holders[n.name] {
			if bytes[p] == 0 {
				sources = append(sources, p)
			}
			bytes[p] += n.size
		}
	}
	slices.SortStableFunc(sources, func(a, b *peer) int { return cmp.Compare(bytes[b], bytes[a]) })
	sources = sources[:min(len(sources), maxSources)]
	for name, all := range holders {
		q.holders[name] = slices.DeleteFunc(slices.Clone(all), func(p *peer) bool { return !slices.Contains(sources, p) })
	}
	for _, n := range list {
		q.left += n.weightBytes()
	}
	q.offered = slices.SortedStableFunc(slices.Values(list), largestFirst)
	q.reclaim()
	return q, sources
}

func (n need) weightBytes() int64 {
	if n.state {
		return 0
	}
	return n.size
}

// reclaim gives the coordinator the weights that no other source has.
func (q *loadQueue) reclaim() {
	q.offered = slices.DeleteFunc(q.offered, func(n need) bool {
		alone := n.state || len(q.holders[n.name]) == 0
		if alone {
			q.direct = append(q.direct, n)
		}
		return alone
	})
	slices.SortStableFunc(q.direct, largestFirst)
}

// take returns the largest weight that source has, if it is not nil, or else work
// for the coordinator. That takes the smallest of what others have, and only while
// it would not be the last to finish.
func (q *loadQueue) take(source *peer) (t transfer, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	list, i := &q.offered, slices.IndexFunc(q.offered, func(n need) bool { return slices.Contains(q.holders[n.name], source) })
	switch last := len(q.offered) - 1; {
	case i >= 0:
		t.source = source
	case len(q.direct) > 0:
		list, i = &q.direct, 0
	case last >= 0 && !q.othersAreSooner(q.offered[last].size):
		i = last
	default:
		return t, false
	}
	t.need = (*list)[i]
	if *list = slices.Delete(*list, i, i+1); t.source == nil {
		q.sending += t.weightBytes()
	}
	return t, true
}

// othersAreSooner reports whether other workers would finish all before the coordinator had sent size more.
func (q *loadQueue) othersAreSooner(size int64) bool {
	ours, theirs := q.sent.rate(), q.fetched.rate()
	return ours > 0 && theirs > 0 && float64(q.left-q.sending)/theirs < float64(q.sending+size)/ours
}

// finish records that t has arrived, at now from the start, with sent of its bytes
// from the coordinator.
func (q *loadQueue) finish(t transfer, sent int64, now time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.left -= t.weightBytes()
	switch {
	case t.source == nil:
		if q.sending -= t.weightBytes(); sent > 0 {
			q.sent = throughput{q.sent.bytes + sent, now}
		}
	case sent == 0:
		q.fetched = throughput{q.fetched.bytes + t.size, now}
	}
}

// drop stops using a source that was slow, lost or wrong.
func (q *loadQueue) drop(source *peer) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for name, all := range q.holders {
		q.holders[name] = slices.DeleteFunc(all, func(p *peer) bool { return p == source })
	}
	q.reclaim()
}

// lags reports whether a fetch of size bytes has stopped, or would end well after
// the coordinator could have sent everything that is left. One that is about to end goes on.
func (q *loadQueue) lags(size int64, f protocol.Fetching) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	const margin = 2
	theirs := float64(size-f.Bytes) / (float64(f.Bytes) / f.Elapsed.Seconds())
	ours := float64(q.left) / cmp.Or(q.sent.rate(), assumedRate)
	return f.Idle > fetchSilence || f.Elapsed > fetchGrace && theirs > max(margin*ours, fetchSilence.Seconds())
}
