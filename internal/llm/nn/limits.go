package nn

import (
	"cmp"
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
)

// Defaults for Limits.
const (
	DefaultContext = 4096
	DefaultBatch   = 256
	scoringBatch   = 128 // each row then holds a whole vocabulary of logits
	maxBatch       = 1 << 16
	maxSequences   = 1 << 12
	maxCacheTokens = 1 << 30
)

// MaxDrafts is the most draft tokens of one sequence, in a run or in all those in flight.
const MaxDrafts = 32

// Limits are the most that a run may ask for, and so fix the graph's memory.
type Limits struct {
	Context   int // positions in a sequence; 0 is the model's own, up to DefaultContext
	Batch     int // rows in a run; 0 is DefaultBatch
	Sequences int // sequences in a run; 0 is 1
	Drafts    int // draft tokens in a run
	// CacheTokens is the positions that all sequences share. 0 gives each a whole context.
	CacheTokens int
	CacheType   graph.Type // F16 or Q8_0; the zero value is F16
	Score       bool       // every row may be picked, and is scored
	Steer       bool       // logits may be masked and edited
	DraftHead   bool       // the model's own, if it has one, makes draft tokens
	// ExpertsKept is the percentage of each layer's experts that are in memory; see graph.PagedWeight. 0 is all.
	ExpertsKept int
	Images      *Images // nil if every row is a token
}

// Pages is the size of the cache, in pages of graph.PageSize positions.
func (l Limits) Pages() int { return cache.PagesFor(l.CacheTokens) }

// Picked is the most rows of a run that can have a prediction.
func (l Limits) Picked() int {
	if l.Score {
		return l.Batch
	}
	return min(l.Sequences+l.Drafts, l.Batch)
}

// textsPerRun lets the short texts of an embedding model fill a batch.
const textsPerRun = 32

// LongestText is the most tokens that an embedding model can take at once.
func (c Config) LongestText() int {
	if c.Bidirectional {
		return min(int(c.Context), maxBatch)
	}
	return int(c.Context)
}

func (l Limits) resolve(c Config) (Limits, error) {
	l.Context = cmp.Or(l.Context, min(int(c.Context), DefaultContext))
	if c.Embeds() {
		// A server gives all its models the same limits, so those that mean nothing here are dropped.
		l = Limits{Context: min(l.Context, c.LongestText()), Batch: cmp.Or(l.Batch, DefaultBatch), Sequences: textsPerRun}
		if c.Bidirectional {
			l.Batch = max(l.Batch, l.Context) // a text is computed in one run
		}
		// Each text may leave its last page partly empty.
		l.CacheTokens = (cache.PagesFor(max(l.Batch, l.Context)) + 2*l.Sequences) * graph.PageSize
	}
	l.Sequences, l.DraftHead = cmp.Or(l.Sequences, 1), l.DraftHead && c.DraftHead && !l.Score
	l.CacheType = cmp.Or(l.CacheType, graph.F16)
	if l.Score {
		l.Batch = cmp.Or(l.Batch, scoringBatch)
	}
	l.Batch = cmp.Or(l.Batch, DefaultBatch)
	if err := l.check(c); err != nil {
		return l, err
	}
	l.CacheTokens = cmp.Or(l.CacheTokens, cache.PagesFor(l.Context)*graph.PageSize*l.Sequences)
	if l.Images != nil && l.Images.Whole > 0 {
		l.Batch = max(l.Batch, l.Images.Whole+l.Sequences+l.Drafts) // a span must fit beside the answers
	}
	l.Batch = min(l.Batch, l.Context*l.Sequences)
	return l, nil
}

func (l Limits) check(c Config) error {
	switch {
	case l.Context < 1 || int64(l.Context) > c.Context:
		return fmt.Errorf("the model was trained for %d positions, and the context is %d: set --context from 1 to %d", c.Context, l.Context, c.Context)
	case l.Batch < 1 || l.Batch > maxBatch:
		return fmt.Errorf("the batch is %d tokens, and must be from 1 to %d", l.Batch, maxBatch)
	case l.Sequences < 1 || l.Sequences > maxSequences:
		return fmt.Errorf("the number of sequences is %d, and must be from 1 to %d", l.Sequences, maxSequences)
	case l.Drafts < 0 || l.Drafts > MaxDrafts:
		return fmt.Errorf("--draft is %d, and must be from 0 to %d", l.Drafts, MaxDrafts)
	case l.CacheTokens != 0 && (l.CacheTokens < l.Context || l.CacheTokens > maxCacheTokens):
		return fmt.Errorf("the cache is %d tokens, and must hold a whole context: set --kv-tokens from %d to %d", l.CacheTokens, l.Context, maxCacheTokens)
	case l.CacheType != graph.F16 && l.CacheType != graph.Q8_0:
		return fmt.Errorf("the cache cannot be %s: set --kv-type to f16 or q8_0", l.CacheType)
	}
	return nil
}
