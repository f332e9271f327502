package graph

import (
	"errors"
	"fmt"
	"slices"
)

// PageSize is the number of positions in one page of an attention cache.
const PageSize = 64

// The roles of attention's operands. [Node.Operands] has them in this order, less
// those that the node lacks: see [Node.AttentionOperand]. In a node that needs no
// [Feature], a role is also its operand's position.
const (
	AttentionQueries = iota
	AttentionKeys
	AttentionValues
	AttentionCache
	AttentionPositions
	AttentionSequences
	AttentionPages
	AttentionSinks
	AttentionLast
	attentionRoleCount
)

// Attention holds the operands and constants of [Builder.Attention].
type Attention struct {
	Queries *Tensor // f32 [key size, heads, rows]
	// Keys is f32 [key size, kv heads, rows], and Values f32 [value size, kv heads,
	// rows]; kv heads divides heads. With neither, nothing is stored, and the queries
	// read what an earlier attention of the graph stored in the same Cache.
	Keys, Values *Tensor
	Cache        *Tensor // made by Builder.Cache or Builder.KVCache
	Positions    *Tensor // i32 [rows]: each row's position in its sequence
	Sequences    *Tensor // i32 [rows]: each row's row of Pages
	Pages        *Tensor // i32 [pages per sequence, sequences]: pages of Cache
	Scale        float32 // multiplies the scores
	// Window, if not 0, hides the positions that are this far or further behind a row.
	Window int64
	// Bidirectional lets a row see later positions too, up to the greatest that its
	// sequence has in the run. A Window then also hides those as far or further ahead.
	Bidirectional bool
	// Last, if not nil, is i32 [rows]: the last position that each row sees. It is the
	// row's own or a later one, which this run or an earlier one has stored.
	Last *Tensor
	// Latent, if not 0, makes each value the first Latent elements of its key, so that
	// the cache holds keys alone. Values must be nil.
	Latent int64
	// Sinks, if not nil, is f32 [heads]: one more score in each head's softmax, whose
	// value is zeros. It is neither scaled nor capped.
	Sinks *Tensor
	// SoftCap, if not 0, turns each scaled score s into SoftCap × tanh(s / SoftCap).
	SoftCap float32
}

// Cache declares the state that [Builder.Attention] keeps keys and values of one size
// in: [head size × PageSize, 2, kv heads, pages] of F16, or of Q8_0 if 32 divides the
// head size. The order of the values within a page is the device's own, and only
// attention can make sense of them.
func (b *Builder) Cache(name string, t Type, headSize, kvHeads, pages int64) *Tensor {
	return b.KVCache(name, t, headSize, headSize, kvHeads, pages)
}

// KVCache is [Builder.Cache] for keys and values of any sizes. A value size of 0
// makes a cache for latent attention. Where the sizes differ, the shape is
// [(key size + value size) × PageSize, 1, kv heads, pages].
func (b *Builder) KVCache(name string, t Type, keySize, valueSize, kvHeads, pages int64) *Tensor {
	if keySize < 1 || valueSize < 0 || max(keySize, valueSize) > MaxHeadSize {
		b.fail(fmt.Errorf("cache %.*q has the head size %d for keys and %d for values: each must be from 1 to %d",
			MaxNameLen, name, keySize, valueSize, MaxHeadSize))
	}
	return b.State(name, t, cacheShape(Dim(keySize), Dim(valueSize), Dim(kvHeads), Dim(pages))...)
}

func cacheShape(keySize, valueSize, kvHeads, pages Dim) []Dim {
	if keySize == valueSize {
		return []Dim{keySize * PageSize, 2, kvHeads, pages}
	}
	return []Dim{(keySize + valueSize) * PageSize, 1, kvHeads, pages}
}

// Attention is causal attention over a paged cache, so the rows of one run may
// belong to different sequences. Position p of sequence s lives in slot
// p % PageSize of page Pages[p / PageSize, s].
//
// First every row's key and value are stored at its position: rounded to f16, or
// as ggml rounds each 32 elements of a head to a Q8_0 block.
// Then each query attends to its sequence's positions up to and including its
// own, with head h reading kv head h / (heads / kv heads). The result is [value
// size, heads, rows]. Slots past the last position that a row sees have no effect,
// whatever they hold, and nor have pages that lie wholly before the window of each
// of a sequence's rows. A device may round the queries to f16, or for a latent Q8_0
// cache to 8 bits. A position, a sequence, or a page that is read or written, that
// is out of range fails the run.
func (b *Builder) Attention(a Attention) *Tensor {
	attrs := Attrs{
		Scale: a.Scale, Window: a.Window, Bidirectional: a.Bidirectional, Latent: a.Latent, SoftCap: a.SoftCap,
		Shared: a.Keys == nil && a.Values == nil, Sinks: a.Sinks != nil, Last: a.Last != nil,
	}
	if !attrs.Shared && (a.Values == nil) != (a.Latent != 0) {
		b.fail(errors.New("attention with Keys takes either Values or Latent"))
	}
	byRole := []*Tensor{a.Queries, a.Keys, a.Values, a.Cache, a.Positions, a.Sequences, a.Pages, a.Sinks, a.Last}
	var operands []*Tensor
	for _, role := range attrs.attentionRoles() {
		operands = append(operands, byRole[role])
	}
	y := b.Apply(OpAttention, attrs, operands...)
	if attrs.Shared && y.node != nil && !slices.ContainsFunc(b.nodes, y.node.readsCacheOf) {
		b.fail(fmt.Errorf("%s has no keys, and no earlier attention stores keys and values of its sizes in %s", y.node, a.Cache.node))
	}
	return y
}

func (n *Node) readsCacheOf(writer *Node) bool {
	return writer.op == OpAttention && writer.Written() == n.AttentionOperand(AttentionCache) &&
		writer.attrs.Latent == n.attrs.Latent && writer.shape[0] == n.shape[0]
}

func (a Attrs) attentionRoles() []int {
	absent := [attentionRoleCount]bool{
		AttentionKeys: a.Shared, AttentionValues: a.Shared || a.Latent != 0, AttentionSinks: !a.Sinks, AttentionLast: !a.Last,
	}
	roles := make([]int, 0, attentionRoleCount)
	for role := range attentionRoleCount {
		if !absent[role] {
			roles = append(roles, role)
		}
	}
	return roles
}

// AttentionRoles lists the role of each operand of an attention node.
func (n *Node) AttentionRoles() []int { return n.attrs.attentionRoles() }

// AttentionOperand is the operand of an attention node that has a role, or nil.
func (n *Node) AttentionOperand(role int) *Node {
	if i := slices.Index(n.attrs.attentionRoles(), role); i >= 0 {
		return n.operands[i]
	}
	return nil
}

func attentionWrites(a Attrs) (int, bool) {
	return slices.Index(a.attentionRoles(), AttentionCache), !a.Shared
}

func inferAttention(n *Node) error {
	if want := len(n.AttentionRoles()); len(n.operands) != want {
		return fmt.Errorf("got %d operands, and with these attributes it takes %d", len(n.operands), want)
	}
	q, cache, pages := n.operands[AttentionQueries], n.AttentionOperand(AttentionCache), n.AttentionOperand(AttentionPages)
	keySize, heads, rows, kvHeads := q.shape[0], q.shape[1], q.shape[2], cache.shape[2]
	if !n.attrs.Shared {
		kvHeads = n.operands[AttentionKeys].shape[1]
	}
	switch {
	case q.shape[3] != 1 || !keySize.fixed() || keySize > MaxHeadSize || !heads.fixed():
		return fmt.Errorf("the queries must be [head size up to %d, heads, rows], not %s", MaxHeadSize, q.shape)
	case !kvHeads.fixed() || heads%kvHeads != 0:
		return fmt.Errorf("%s kv heads do not divide %s heads", kvHeads, heads)
	case cache.op != OpState:
		return fmt.Errorf("the cache must be state, not %s", cache)
	}
	valueSize, stored := attentionValueSize(n)
	n.typ, n.shape = F32, Shape{valueSize, heads, rows, 1}
	errs := []error{checkAttentionAttrs(n.attrs, keySize), checkCacheType(cache.typ, keySize, valueSize)}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for i, role := range n.AttentionRoles() {
		want := [attentionRoleCount]struct {
			name string
			typ  Type
			dims []Dim
		}{
			AttentionQueries:   {"the queries", F32, q.shape[:]},
			AttentionKeys:      {"the keys", F32, []Dim{keySize, kvHeads, rows}},
			AttentionValues:    {"the values", F32, []Dim{valueSize, kvHeads, rows}},
			AttentionCache:     {"the cache", cache.typ, cacheShape(keySize, stored, kvHeads, cache.shape[3])},
			AttentionPositions: {"the positions", I32, []Dim{rows}},
			AttentionSequences: {"the sequences", I32, []Dim{rows}},
			AttentionPages:     {"the pages", I32, pages.shape[:2]},
			AttentionSinks:     {"the sinks", F32, []Dim{heads}},
			AttentionLast:      {"the last positions", I32, []Dim{rows}},
		}[role]
		errs = append(errs, expect(want.name, n.operands[i], want.typ, want.dims...))
	}
	return errors.Join(errs...)
}

// attentionValueSize also returns how many elements of a value the cache holds.
func attentionValueSize(n *Node) (size, stored Dim) {
	switch cache := n.AttentionOperand(AttentionCache).shape; {
	case n.attrs.Latent != 0:
		return Dim(n.attrs.Latent), 0
	case n.attrs.Shared:
		size = cache[0]*cache[1]/PageSize - n.operands[AttentionQueries].shape[0]
	default:
		size = n.operands[AttentionValues].shape[0]
	}
	return size, size
}

func checkAttentionAttrs(a Attrs, keySize Dim) error {
	switch {
	case a.Window < 0 || a.Window > maxDim:
		return fmt.Errorf("window is %d: it must be from 0 to %d", a.Window, maxDim)
	case a.Latent < 0 || a.Latent > keySize.Max():
		return fmt.Errorf("latent is %d: it must be from 0 to the key size, %s", a.Latent, keySize)
	case a.SoftCap < 0:
		return fmt.Errorf("the soft cap is %g: it cannot be negative", a.SoftCap)
	case a.Bidirectional && a.Last:
		return errors.New("bidirectional attention cannot have last positions: use one or the other")
	}
	return nil
}

func checkCacheType(t Type, keySize, valueSize Dim) error {
	if valueSize < 1 || valueSize > MaxHeadSize {
		return fmt.Errorf("the values must have a fixed size from 1 to %d, not %s", MaxHeadSize, valueSize)
	}
	for _, size := range []Dim{keySize, valueSize} {
		if t != F16 && (t != Q8_0 || size.Max()%Q8_0.BlockLen() != 0) {
			return fmt.Errorf("the cache is %s and the head size %s: it must be f16, or q8_0 where 32 divides the head size", t, size)
		}
	}
	return nil
}
