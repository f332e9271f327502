package nn

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
)

// Attention is the settings of one layer's attention.
type Attention struct {
	Heads, KVHeads, HeadDim int64
	Rope                    Rope    // the zero value rotates nothing
	Scale                   float32 // of the scores; 0 is 1/√(the size of a query)
	Window                  int64   // if not 0, a row sees only so many latest positions
	SoftCap                 float32
	Sinks                   *graph.Tensor
	Temperature             Temperature // the same in all layers that have one
	// Latent, if not 0, makes each value the first so many elements of its key.
	Latent int64
	// NormHeads has SelfAttention apply attn_q_norm and attn_k_norm to each head.
	NormHeads bool
}

// SelfAttention is the usual sublayer, from the modules attn_q, attn_k and attn_v to attn_output.
func (s Scope) SelfAttention(a Attention, x *graph.Tensor) *graph.Tensor {
	q, k, v := s.QKV(a, x)
	if a.NormHeads {
		q, k = s.RMSNorm("attn_q_norm", q), s.RMSNorm("attn_k_norm", k)
	}
	if a.Rope.Dims > 0 {
		q, k = s.Rotate(a.Rope, q), s.Rotate(a.Rope, k)
	}
	return s.Linear("attn_output", s.Prune(JoinHeads(s.Attend(a, q, k, v))), width(x))
}

// QKV projects x to heads of queries, keys and values.
func (s Scope) QKV(a Attention, x *graph.Tensor) (q, k, v *graph.Tensor) {
	h := s.Project("attn_qkv", x, Part{"attn_q", a.Heads * a.HeadDim}, Part{"attn_k", a.KVHeads * a.HeadDim}, Part{"attn_v", a.KVHeads * a.HeadDim})
	return Heads(h[0], a.Heads), Heads(h[1], a.KVHeads), Heads(h[2], a.KVHeads)
}

// Attend declares the layer's cache, stores the keys and values, which are rotated
// already, and gives [value size, heads, rows]. With a.Latent, v is nil.
func (s Scope) Attend(a Attention, q, k, v *graph.Tensor) *graph.Tensor {
	var valueSize int64
	if v != nil {
		valueSize = width(s.Name("v", v))
	}
	typ, block := s.Limits.CacheType, s.Limits.CacheType.BlockLen()
	if width(k)%block != 0 || valueSize%block != 0 {
		s.Fail(fmt.Errorf("a %s cache needs a head size that %d divides, and the model's is %d: leave out --kv-type", typ, block, width(k)))
	}
	table := s.pageTable(a.Window)
	state := s.Builder.KVCache(s.prefix+"cache", typ, width(k), valueSize, k.Shape()[1].Max(), table.pages)
	s.declared[s.prefix+"cache"], s.pools[s.prefix+"cache"] = state, table.pool
	return s.attend(a, q, s.Name("k", k), v, state)
}

// AttendShared is Attend with the keys and values of an earlier layer, whose window is the same.
func (s Scope) AttendShared(a Attention, q *graph.Tensor, layer int) *graph.Tensor {
	return s.attend(a, q, nil, nil, s.declared[fmt.Sprintf("blk.%d.cache", layer)])
}

func (s Scope) attend(a Attention, q, k, v, state *graph.Tensor) *graph.Tensor {
	q, scale := s.amplify(a.Rope, s.temper(a.Temperature, q), cmp.Or(a.Scale, float32(1/math.Sqrt(float64(width(q))))))
	return s.Name("attention", s.Builder.Attention(graph.Attention{
		Queries: s.Name("q", q), Keys: k, Values: v, Cache: state,
		Positions: s.Positions, Sequences: s.sequences, Pages: s.pageTable(a.Window).input, Last: s.lastSeen(a.Window),
		Scale: scale, Window: a.Window, Bidirectional: s.Bidirectional, Latent: a.Latent, Sinks: a.Sinks, SoftCap: a.SoftCap,
	}))
}

// pageTable is the input that lists each sequence's pages, and how many pages there are.
type pageTable struct {
	input *graph.Tensor
	pages int64
	pool  cache.Pool
}

// pageTable is that of the layers with the given window. They get pages of their own,
// and keep only the window, wherever that takes less room than keeping everything.
func (p *pass) pageTable(window int64) pageTable {
	l := p.Limits
	name, w := inputPages, cache.Window{Size: int(window), Pages: cache.WindowPages(int(window), l.Sequences, l.Batch)}
	if window == 0 || p.Bidirectional || w.Pages >= l.Pages() {
		w.Pages = l.Pages()
	} else if name = windowInput(w.Size); !slices.Contains(p.state.Windows, w) {
		p.state.Windows = append(p.state.Windows, w)
	}
	pages, sequences := p.Builder.Param("pages", int64(cache.PagesFor(l.Context))), p.Builder.Param("sequences", int64(l.Sequences))
	pool := cache.PagePool
	if name != inputPages {
		pool = cache.WindowPool(slices.Index(p.state.Windows, w))
	}
	return pageTable{p.input(name, pages, sequences), int64(w.Pages), pool}
}
