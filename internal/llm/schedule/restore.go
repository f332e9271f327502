package schedule

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
)

const (
	// minRestoredTokens is the fewest that are worth fetching rather than computing.
	minRestoredTokens = graph.PageSize
	// maxLookups lets a request try a shorter prefix when a record turns out to be damaged.
	maxLookups = 3
)

// spillProgress is a sequence's dealings with the store, since it got its slot.
type spillProgress struct {
	lookups int
	asked   bool        // the store has been asked, or is being
	lookup  *lookupJob  // from the question until its answer has been acted on
	restore *restoreJob // while blocks are being filled for it
	// patientUntil is when it stops waiting for others' state to be saved.
	patientUntil time.Time
}

// lookupJob asks how many of a text's tokens the store can supply. The answer goes to lookedUp.
type lookupJob struct {
	text
	have, most int
	stored     int // 0 until the answer
}

// restoreJob asks for some blocks to be filled from the store. The answer goes to restored.
type restoreJob struct {
	text
	*cache.Import
	sequence *sequence
	cache    *cache.Cache
	gain     int       // in tokens
	began    time.Time // zero if it has to wait for runs, which would spoil the timing
	// abandoned is set when nobody will use the blocks.
	abandoned atomic.Bool
}

// waitsForStore reports whether a prompt must wait to hear from the store, and asks if it has not.
func (c *scheduler) waitsForStore(s *sequence) bool {
	p := &s.spill
	if c.spills(s) && !p.asked && p.lookups < maxLookups && s.firstPick()-s.state.Len() >= minRestoredTokens {
		p.lookup = &lookupJob{text: text{s.group.user, slices.Clip(s.keys())}, have: s.state.Len(), most: s.firstPick()}
		p.asked, p.lookups, c.spill.lookups = true, p.lookups+1, append(c.spill.lookups, p.lookup)
	}
	return p.lookup != nil || p.restore != nil
}

func (c *scheduler) takeLookupJobs() []*lookupJob {
	jobs := c.spill.lookups
	c.spill.lookups = nil
	return jobs
}

func (c *scheduler) lookedUp(job *lookupJob, stored int) { job.stored = max(stored, 1) }

// startRestore acts on the answers to lookups. It must not be called while a batch is being planned.
func (c *scheduler) startRestore() {
	for _, s := range c.running {
		job := s.spill.lookup
		if job == nil || job.stored == 0 {
			continue
		}
		gain := job.stored - s.state.Len()
		if !c.worthRestoring(gain) {
			s.spill.lookup = nil
			continue
		}
		if c.spill.restoring != nil || !c.cache.CanImport() || c.waitsForSave(s, s.state.Lacks(job.stored)+1) {
			continue
		}
		r := &restoreJob{text: job.text, Import: s.state.Import(job.tokens[:job.stored]), sequence: s, cache: c.cache, gain: gain}
		if c.inFlight == 0 {
			r.began = c.now
		}
		if s.dropOutputs(len(s.Images)); s.answered() == 0 {
			s.result.Cached = 0 // it is counted again when the sequence resumes
		}
		s.spill.lookup, s.spill.restore, c.spill.restoring, c.spill.started = nil, r, r, false
	}
}

// worthRestoring is false for a few tokens, and where a slow link would take longer than fast workers.
func (c *scheduler) worthRestoring(tokens int) bool {
	if tokens < minRestoredTokens {
		return false
	}
	seconds := float64(int64(cache.PagesFor(tokens))*c.network.State.BlockBytes(cache.PagePool)) * c.spill.secondsPerByte
	if seconds > minPatience.Seconds() && c.costs.prefillToken > 0 && seconds > float64(tokens)*c.costs.prefillToken {
		c.spill.secondsPerByte *= 0.9 // so that one slow restore does not end them for good
		return false
	}
	return true
}

func (c *scheduler) takeRestoreJob() *restoreJob {
	if c.spill.restoring == nil || c.spill.started {
		return nil
	}
	c.spill.started = true
	return c.spill.restoring
}

// restored takes the end of a job, after which nothing writes to its blocks.
func (c *scheduler) restored(job *restoreJob, filled bool, now time.Time) {
	filled = filled && job.cache == c.cache
	job.Finish(filled)
	if c.spill.restoring = nil; filled {
		c.stats.RestoredTokens += int64(job.gain)
	}
	var size int64
	for _, p := range job.Parts {
		size += c.network.State.BlockBytes(p.Pool)
	}
	if filled && size >= chunkBytes && !job.began.IsZero() {
		smooth(&c.spill.secondsPerByte, now.Sub(job.began).Seconds()/float64(size))
	}
	if s := job.sequence; s.spill.restore == job {
		s.spill.restore, s.spill.asked = nil, filled
		s.resume()
	}
}

// restoringInVain reports whether blocks of a cache that was lost are still being written. The
// new cache takes them for free ones, so no run may start.
func (c *scheduler) restoringInVain() bool {
	return c.spill.restoring != nil && c.spill.restoring.cache != c.cache
}

// leaveStore ends a sequence's dealings with the store, as it gives up its state.
func (s *sequence) leaveStore() {
	if s.spill.restore != nil {
		s.spill.restore.abandoned.Store(true)
	}
	s.spill = spillProgress{}
}
