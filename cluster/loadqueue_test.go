package cluster

import (
	"strconv"
	"testing"
	"time"

	"github.com/weft/weft/internal/net/protocol"
)

const megabyte = 1 << 20

// offeredBy queues weights of these megabytes, all of which the sources have.
func offeredBy(sources []*peer, sizes ...int64) (*loadQueue, []*peer) {
	var list []need
	holders := map[string][]*peer{}
	for i, size := range sizes {
		n := need{holding: holding{home: home{name: strconv.Itoa(i)}, size: size * megabyte}}
		list, holders[n.name] = append(list, n), sources
	}
	return newLoadQueue(list, holders)
}

func expectTransfer(t *testing.T, q *loadQueue, asker, source *peer, size int64) transfer {
	t.Helper()
	got, ok := q.take(asker)
	if !ok || got.source != source || got.size != size*megabyte {
		t.Fatalf("took %d MB from %p, %t, want %d from %p", got.size/megabyte, got.source, ok, size, source)
	}
	return got
}

func TestASlowCoordinatorLeavesTheLastWeightsToAFastWorker(t *testing.T) {
	for took, sends := range map[time.Duration]bool{time.Second: false, 10 * time.Millisecond: true} {
		other := new(peer)
		q, _ := offeredBy([]*peer{other}, 10, 100, 20, 30)
		q.finish(expectTransfer(t, q, other, other, 100), 0, time.Second)
		q.finish(expectTransfer(t, q, nil, nil, 10), 10*megabyte, took)
		if _, ok := q.take(nil); ok != sends {
			t.Errorf("after 10 MB in %v, the coordinator sends more: %t", took, ok)
		}
	}
}

func TestADroppedSourcesWeightsGoToTheOthersAndThenTheCoordinator(t *testing.T) {
	q, sources := offeredBy([]*peer{{}, {}, {}, {}}, 10, 20, 30)
	if len(sources) != maxSources {
		t.Fatalf("%d sources are used", len(sources))
	}
	q.drop(sources[0])
	q.drop(sources[1])
	expectTransfer(t, q, sources[2], sources[2], 30)
	q.drop(sources[2])
	expectTransfer(t, q, sources[2], nil, 20)
	expectTransfer(t, q, nil, nil, 10)
}

func TestAFetchIsStoppedOnlyIfItWouldHoldUpTheLoad(t *testing.T) {
	other := new(peer)
	q, _ := offeredBy([]*peer{other}, 100, 400, 600)
	q.finish(expectTransfer(t, q, nil, nil, 100), 100*megabyte, time.Second) // so the rest would take 10 s
	for name, c := range map[string]struct {
		megabytes     int64
		elapsed, idle time.Duration
		lags          bool
	}{
		"starting":             {0, fetchGrace / 2, fetchGrace / 2, false},
		"never answers":        {0, fetchGrace + 1, fetchGrace + 1, true},
		"slower but in time":   {100, 2 * time.Second, 0, false},
		"far slower":           {10, 2 * time.Second, 0, true},
		"stopped near the end": {599, 5 * time.Second, fetchSilence + 1, true},
	} {
		if got := q.lags(600*megabyte, protocol.Fetching{Bytes: c.megabytes * megabyte, Elapsed: c.elapsed, Idle: c.idle}); got != c.lags {
			t.Errorf("%s: lags is %t", name, got)
		}
	}
}
