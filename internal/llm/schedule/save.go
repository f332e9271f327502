package schedule

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/user"
)

const (
	// minSpilledTokens is the shortest text that is worth keeping outside the cache.
	minSpilledTokens = 256
	// chunkBytes is about how much state crosses the network in one call.
	chunkBytes = 16 << 20
	// maxUnstored bounds the chunks that have been read and are not yet in the store.
	maxUnstored = 3
	// minPatience is how long any prompt may wait for the reading of what it will overwrite.
	minPatience = time.Second
)

// spilling is the scheduler's part in keeping prefixes outside the cache. A text is saved when
// its request gives up its slot, since by the time it is evicted a run is about to overwrite it.
type spilling struct {
	enabled bool

	saves       []*save // the oldest first
	reading     bool
	unconfirmed []*saveJob
	unstored    int

	lookups   []*lookupJob
	restoring *restoreJob // there is room for one at a time
	started   bool        // restoring has been handed out
	// secondsPerByte is what restoring has taken lately.
	secondsPerByte float64
}

// text is a sequence's tokens as the cache knows them. It never changes.
type text struct {
	owner  user.ID
	tokens []int32
}

// save is a text's state that has yet to be read.
type save struct {
	text
	cache  *cache.Cache
	pieces []cache.Piece
}

// saveJob asks for some blocks to be read, and then for those that stayed intact to be stored.
type saveJob struct {
	text
	cache  *cache.Cache
	pieces []cache.Piece
	// These are set by the time of the second step.
	intact []bool
	runs   int // in flight when it was read, and since not completed

	records []record // only the engine touches them
}

func (c *scheduler) spills(s *sequence) bool {
	return c.spill.enabled && (s.Task == Generate || s.Task == Logits) && len(s.tokens) >= minSpilledTokens
}

// saveState queues a sequence's state for the store, if that is worth it, and releases it if so.
func (c *scheduler) saveState(s *sequence) {
	if c.spills(s) && s.state.Len() >= minSpilledTokens {
		c.spill.saves = append(c.spill.saves, &save{text{s.group.user, slices.Clip(s.keys())}, c.cache, s.state.Export()})
	}
}

// takeReadJob returns the next blocks to read, or nil. The answer goes to read.
func (c *scheduler) takeReadJob() *saveJob {
	for len(c.spill.saves) > 0 && !c.spill.reading && c.spill.unstored < maxUnstored {
		v := c.spill.saves[0]
		job := &saveJob{text: v.text, cache: v.cache}
		for size := int64(0); len(v.pieces) > 0 && size < chunkBytes; v.pieces = v.pieces[1:] {
			if p := v.pieces[0]; p.Intact() && v.cache == c.cache {
				job.pieces, size = append(job.pieces, p), size+c.network.State.BlockBytes(p.Pool)
			} else {
				p.Settle()
			}
		}
		if len(v.pieces) == 0 {
			c.spill.saves = slices.Delete(c.spill.saves, 0, 1)
		}
		if len(job.pieces) > 0 {
			c.spill.reading = true
			return job
		}
	}
	return nil
}

// read takes the news that a job's blocks were read. fresh is set if there is something to store.
func (c *scheduler) read(job *saveJob, fresh bool) {
	for _, p := range job.pieces {
		job.intact = append(job.intact, p.Intact())
		p.Settle()
	}
	if c.spill.reading = false; fresh {
		// A run in flight may yet report that the state had been lost.
		job.runs = c.inFlight
		c.spill.unconfirmed = append(c.spill.unconfirmed, job)
		c.spill.unstored++
	}
}

func (p *spilling) runCompleted() {
	for _, job := range p.unconfirmed {
		job.runs--
	}
}

// takeStoreJobs returns the jobs whose bytes are known to be good. Each is answered by stored.
func (c *scheduler) takeStoreJobs() (jobs []*saveJob) {
	c.spill.unconfirmed = slices.DeleteFunc(c.spill.unconfirmed, func(job *saveJob) bool {
		switch {
		case job.cache != c.cache:
			c.stored()
		case job.runs <= 0:
			jobs = append(jobs, job)
		default:
			return false
		}
		return true
	})
	return jobs
}

func (c *scheduler) stored() { c.spill.unstored-- }

func (p *spilling) saving() bool { return len(p.saves) > 0 || p.reading || p.unstored > 0 }

// waitsForSave reports whether a prompt should wait before it takes so many pages, because they
// have yet to be read. It waits for a quarter of its own time at most. An answer never waits.
func (c *scheduler) waitsForSave(s *sequence, pages int) bool {
	if s.answered() > 0 || !c.spill.saving() || !c.cache.Endangers(pages) {
		return false
	}
	if s.spill.patientUntil.IsZero() {
		own := time.Duration(float64(s.uncomputed()) * c.costs.prefillToken * float64(time.Second))
		s.spill.patientUntil = c.now.Add(max(minPatience, own/4))
	}
	return c.now.Before(s.spill.patientUntil)
}
