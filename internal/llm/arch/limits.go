package arch

import (
	"cmp"
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/model"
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

// Limits are the most that a run may ask for, and so fix the graph's memory.
type Limits struct {
	Context   int // positions in a sequence; 0 is the model's own, up to DefaultContext
	Batch     int // rows in a run; 0 is DefaultBatch
	Sequences int // sequences in a run; 0 is 1
	Picked    int // rows in a run that need a prediction; 0 is one for each sequence
	// CacheTokens is the positions that all sequences share. 0 gives each a whole context.
	CacheTokens int
	CacheType   graph.Type // F16 or Q8_0; the zero value is F16
	Score       bool       // every row may be picked, and is scored
	Steer       bool       // logits may be masked and edited
}

// Pages is the size of the cache, in pages of graph.PageSize positions.
func (l Limits) Pages() int { return PagesFor(l.CacheTokens) }

func (l Limits) pagesPerSequence() int { return PagesFor(l.Context) }

// PagesFor is the number of pages that hold so many positions.
func PagesFor(positions int) int { return (positions + graph.PageSize - 1) / graph.PageSize }

func (l Limits) resolve(c model.Config) (Limits, error) {
	l.Context = cmp.Or(l.Context, min(int(c.Context), DefaultContext))
	l.Sequences = cmp.Or(l.Sequences, 1)
	l.CacheType = cmp.Or(l.CacheType, graph.F16)
	if l.Score {
		l.Batch = cmp.Or(l.Batch, scoringBatch)
		l.Picked = l.Batch
	}
	l.Batch = cmp.Or(l.Batch, DefaultBatch)
	if err := l.check(c); err != nil {
		return l, err
	}
	l.CacheTokens = cmp.Or(l.CacheTokens, l.pagesPerSequence()*graph.PageSize*l.Sequences)
	l.Batch = min(l.Batch, l.Context*l.Sequences)
	l.Picked = min(max(l.Picked, l.Sequences), l.Batch)
	return l, nil
}

func (l Limits) check(c model.Config) error {
	switch {
	case l.Context < 1 || int64(l.Context) > c.Context:
		return fmt.Errorf("the model was trained for %d positions, and the context is %d: set --context from 1 to %d", c.Context, l.Context, c.Context)
	case l.Batch < 1 || l.Batch > maxBatch:
		return fmt.Errorf("the batch is %d tokens, and must be from 1 to %d", l.Batch, maxBatch)
	case l.Sequences < 1 || l.Sequences > maxSequences:
		return fmt.Errorf("the number of sequences is %d, and must be from 1 to %d", l.Sequences, maxSequences)
	case l.CacheTokens != 0 && (l.CacheTokens < l.Context || l.CacheTokens > maxCacheTokens):
		return fmt.Errorf("the cache is %d tokens, and must hold a whole context: set --kv-tokens from %d to %d", l.CacheTokens, l.Context, maxCacheTokens)
	case l.CacheType != graph.F16 && l.CacheType != graph.Q8_0:
		return fmt.Errorf("the cache cannot be %s: set --kv-type to f16 or q8_0", l.CacheType)
	case l.CacheType == graph.Q8_0 && c.HeadDim%graph.Q8_0.BlockLen() != 0:
		return fmt.Errorf("a q8_0 cache needs a head size that 32 divides, and the model's is %d: leave out --kv-type", c.HeadDim)
	}
	return nil
}
