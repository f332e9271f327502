package cluster

import (
	"maps"
	"slices"
	"sync"
)

// ledger knows which blocks of state hold something, and which of those each replica has.
//
// A block's version rises before anything changes it, and never falls. A replica's
// block counts only if all of it was copied at the version that the block still has.
// So a copy that is stale, or was cut short, or raced with a run, never counts.
type ledger struct {
	mu     sync.Mutex
	pools  [][]blockRecord
	wanted []Block
	// lost is the blocks whose loss the caller has yet to take. It is nil if there is no such news.
	lost map[Block]bool
}

type blockRecord struct {
	version uint64
	writers int  // runs that have not been seen to end
	live    bool // it was written, and not lost since
}

// replica is a second buffer for one state tensor, on another worker.
type replica struct {
	holding
	pool     int
	versions []uint64 // by block; guarded by the ledger's mutex
}

// stamp is a block at one version.
type stamp struct {
	index   int32
	version uint64
}

func newLedger(pools []Pool) *ledger {
	l := new(ledger)
	for _, p := range pools {
		l.pools = append(l.pools, make([]blockRecord, p.Blocks))
	}
	return l
}

func (l *ledger) has(b Block) bool {
	return b.Pool >= 0 && b.Pool < len(l.pools) && b.Index >= 0 && int(b.Index) < len(l.pools[b.Pool])
}

func (l *ledger) record(b Block) *blockRecord { return &l.pools[b.Pool][b.Index] }

// beginWrite must come before the blocks change, and be followed by endWrite.
func (l *ledger) beginWrite(blocks []Block) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range blocks {
		r := l.record(b)
		r.version, r.writers, r.live = r.version+1, r.writers+1, true
	}
}

func (l *ledger) endWrite(blocks []Block) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range blocks {
		l.record(b).writers--
	}
}

// endRun is endWrite for a run. One that ends after a loss may have read what was lost.
func (l *ledger) endRun(blocks []Block, failed bool) {
	l.mu.Lock()
	if failed || l.lost != nil {
		for _, b := range blocks {
			l.lose(b)
		}
	}
	l.mu.Unlock()
	l.endWrite(blocks)
}

// lose gives a block up. The caller holds l.mu.
func (l *ledger) lose(b Block) {
	r := l.record(b)
	if r.version, r.live = r.version+1, false; l.lost == nil {
		l.lost = map[Block]bool{}
	}
	l.lost[b] = true
}

// loseAll gives up every block.
func (l *ledger) loseAll() {
	for pool := range l.pools {
		l.keepOnly(&replica{pool: pool, versions: make([]uint64, len(l.pools[pool]))})
	}
}

// keepOnly gives up the blocks of a replica's pool that it lacks.
func (l *ledger) keepOnly(r *replica) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, record := range l.pools[r.pool] {
		if record.live && r.versions[i] != record.version {
			l.lose(Block{r.pool, int32(i)})
		}
	}
}

func (l *ledger) hasLosses() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lost != nil
}

func (l *ledger) takeLost() []Block {
	l.mu.Lock()
	defer l.mu.Unlock()
	lost := slices.Collect(maps.Keys(l.lost))
	l.lost, l.wanted = nil, nil
	return lost
}

// live lists the blocks of a pool that hold something.
func (l *ledger) live(pool int) (blocks []stamp) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, record := range l.pools[pool] {
		if record.live {
			blocks = append(blocks, stamp{int32(i), record.version})
		}
	}
	return blocks
}

// want replaces the blocks that are worth copying, and returns those that some replica lacks.
func (l *ledger) want(blocks []Block, replicas []*replica) (behind []Block) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wanted = slices.DeleteFunc(slices.Clone(blocks), func(b Block) bool { return !l.has(b) })
	for _, b := range l.wanted {
		if slices.ContainsFunc(replicas, func(r *replica) bool { return l.lacks(r, b) }) {
			behind = append(behind, b)
		}
	}
	return behind
}

func (l *ledger) lacks(r *replica, b Block) bool {
	return r.pool == b.Pool && r.versions[b.Index] != l.record(b).version
}

// due gives each replica's share of the first wanted blocks that can be copied now, up to about so many bytes.
func (l *ledger) due(replicas []*replica, bytes int64) map[*replica][]stamp {
	l.mu.Lock()
	defer l.mu.Unlock()
	due := map[*replica][]stamp{}
	for _, b := range l.wanted {
		record := l.record(b)
		if !record.live || record.writers > 0 || bytes <= 0 {
			continue
		}
		for _, r := range replicas {
			if l.lacks(r, b) {
				due[r] = append(due[r], stamp{b.Index, record.version})
				bytes -= r.size / int64(len(r.versions))
			}
		}
	}
	return due
}

// copied notes that a replica has had all the bytes of some blocks.
func (l *ledger) copied(r *replica, blocks []stamp) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range blocks {
		r.versions[b.index] = b.version
	}
}
