package graph

import (
	"errors"
	"fmt"
)

// Paging says where the rows of a run lie in an entry cache: state of the shape [size,
// EntriesPerPage(ratio), pages] that has an entry for each block of ratio positions.
//
// The row at position p ends block p / ratio if ratio divides p + 1. That block's entry
// lives in row p % PageSize / ratio of page Pages[p / PageSize, s], for sequence s. So a
// page depends on no later position, and the tables of [Builder.Attention] serve.
// A position, a sequence, or a page that is read or written, that is out of range fails the run.
type Paging struct {
	Cache     *Tensor // made by Builder.EntryCache
	Positions *Tensor // i32 [rows]: each row's position in its sequence
	Sequences *Tensor // i32 [rows]: each row's row of Pages
	Pages     *Tensor // i32 [pages per sequence, sequences]: pages of Cache
}

// The positions in [Node.Operands] of the operands that indexer, sparse_attention and
// compress have in common. Each one's own follow them, in the order of its struct.
const (
	PagedQueries = iota // for compress, the gates
	PagedKeys           // for compress, the values
	PagedCache
	PagedPositions
	PagedSequences
	PagedPages
	PagedOthers
)

// EntriesPerPage is the most blocks of ratio positions that end in one page.
func EntriesPerPage(ratio int64) int64 { return (PageSize + ratio - 1) / ratio }

// EntryCache declares the state that [Paging] describes.
func (b *Builder) EntryCache(name string, t Type, size, ratio, pages int64) *Tensor {
	return b.State(name, t, Dim(size), Dim(EntriesPerPage(min(max(ratio, 1), MaxRatio))), Dim(pages))
}

func (p Paging) operands(queries, keys *Tensor, others ...*Tensor) []*Tensor {
	operands := []*Tensor{queries, keys, p.Cache, p.Positions, p.Sequences, p.Pages}
	for _, other := range others {
		if other != nil {
			operands = append(operands, other)
		}
	}
	return operands
}

// Indexer holds the operands and constants of [Builder.Indexer].
type Indexer struct {
	Queries *Tensor // f32 [size, heads, rows]
	Keys    *Tensor // f32 [size, rows]
	Paging          // of an F16 or Q8_0 cache
	Weights *Tensor // f32 [heads, rows]
	Ratio   int64   // positions for each entry, from 1 to MaxRatio
	Count   int64   // from 1 to MaxSelected
}

// Indexer selects the entries that each row is to attend to. First each row that ends a
// block stores its key as that block's entry. Then a row gives each block that has ended,
// by its own position, the score Σ weight × ReLU(query · entry) over its heads.
//
// The result is I32 [Count, rows]: the blocks with the greatest scores in ascending order,
// and then −1 where there are too few. The earlier block wins a tie, and NaN counts as −∞.
// A device may round the queries, and a Q8_0 entry, to the precision of f16.
func (b *Builder) Indexer(a Indexer) *Tensor {
	return b.Apply(OpIndexer, Attrs{Ratio: a.Ratio, Count: a.Count}, a.operands(a.Queries, a.Keys, a.Weights)...)
}

// SparseAttention holds the operands and constants of [Builder.SparseAttention].
type SparseAttention struct {
	Queries *Tensor // f32 [size, heads, rows]
	Keys    *Tensor // f32 [size, rows]
	Paging          // of an F16 or Q8_0 cache
	// Selected, if not nil, is i32 [count, rows]: the only blocks that each row sees. An
	// element is −1, which is passed over, or a block that has ended; any other fails the run.
	Selected *Tensor
	Sinks    *Tensor // as in Attention
	// Prior, if not nil, is the Partial result of an attention to other entries, which then
	// share one softmax with these.
	Prior *Tensor

	Ratio  int64   // positions for each entry, from 1 to MaxRatio
	Latent int64   // each value is the first so many elements of its entry
	Scale  float32 // multiplies the scores
	// Window, if not 0, hides all but so many latest entries. Selected must be nil.
	Window int64
	// Partial appends to each head's result the logarithm of its softmax's denominator.
	Partial bool
}

// SparseAttention is latent attention, with one kv head, to some of a sequence's entries.
// They are stored as in [Builder.Indexer], and a row sees those of the blocks that have
// ended, unless Selected or Window narrows them. The result is [Latent, heads, rows], and
// zeros where a row sees nothing. Entries that no row sees have no effect, whatever they
// hold. A device may round the queries, and a Q8_0 entry, to f16.
func (b *Builder) SparseAttention(a SparseAttention) *Tensor {
	attrs := Attrs{
		Ratio: a.Ratio, Latent: a.Latent, Scale: a.Scale, Window: a.Window, Partial: a.Partial,
		Selected: a.Selected != nil, Sinks: a.Sinks != nil, Prior: a.Prior != nil,
	}
	return b.Apply(OpSparseAttention, attrs, a.operands(a.Queries, a.Keys, a.Selected, a.Sinks, a.Prior)...)
}

// SparseOperands gives the positions of sparse_attention's optional operands, or −1 for
// each that the node lacks.
func (n *Node) SparseOperands() (selected, sinks, prior int) {
	next := PagedOthers
	take := func(present bool) int {
		if !present {
			return -1
		}
		next++
		return next - 1
	}
	return take(n.attrs.Selected), take(n.attrs.Sinks), take(n.attrs.Prior)
}

// Compress holds the operands and constants of [Builder.Compress]. The width is the
// result's size, or with Overlap twice that.
type Compress struct {
	Gates, Values *Tensor // f32 [width, rows]
	Paging                // of an F32 cache with the size 2 × width and the ratio 1
	Bias          *Tensor // f32 [width, Ratio]: added to the gates, by their place in a block
	Ratio         int64   // positions in a block, from 1 to MaxRatio
	// Overlap pools the second half of each row of a block with the first half of each row
	// of the block before, if there is one.
	Overlap bool
}

// Compress pools each block of a sequence into one vector. First each row stores its biased
// gates and then its values. A row that ends a block then gives, for each channel, the sum of the
// block's values weighted by the softmax of their gates. The other rows give zeros. The
// result is [size, rows]. Only the pages of the positions that are pooled are read, so the
// cache may be that of a window.
func (b *Builder) Compress(c Compress) *Tensor {
	return b.Apply(OpCompress, Attrs{Ratio: c.Ratio, Overlap: c.Overlap}, c.operands(c.Gates, c.Values, c.Bias)...)
}

func checkRatio(ratio int64) error {
	if ratio < 1 || ratio > MaxRatio {
		return fmt.Errorf("ratio is %d: it must be from 1 to %d", ratio, MaxRatio)
	}
	return nil
}

func checkPaging(n *Node, t Type, size Dim, ratio int64, rows Dim) error {
	cache, pages := n.operands[PagedCache], n.operands[PagedPages]
	if cache.op != OpState {
		return fmt.Errorf("the cache must be state, not %s", cache)
	}
	return errors.Join(
		expect("the cache", cache, t, size, Dim(EntriesPerPage(ratio)), cache.shape[2]),
		expect("the positions", n.operands[PagedPositions], I32, rows),
		expect("the sequences", n.operands[PagedSequences], I32, rows),
		expect("the pages", pages, I32, pages.shape[:2]...))
}

// checkEntries checks what indexer and sparse_attention have in common.
func checkEntries(n *Node) error {
	q, t := n.operands[PagedQueries].shape, n.operands[PagedCache].typ
	if q[3] != 1 || !q[0].fixed() || q[0] > MaxHeadSize || !q[1].fixed() {
		return fmt.Errorf("the queries must be [head size up to %d, heads, rows], not %s", MaxHeadSize, q)
	}
	if err := checkRatio(n.attrs.Ratio); err != nil {
		return err
	}
	return errors.Join(
		checkCacheType(t, q[0], q[0]),
		expect("the keys", n.operands[PagedKeys], F32, q[0], q[2]),
		checkPaging(n, t, q[0], n.attrs.Ratio, q[2]))
}

func inferIndexer(n *Node) error {
	q := n.operands[PagedQueries].shape
	if n.attrs.Count < 1 || n.attrs.Count > MaxSelected {
		return fmt.Errorf("count is %d: it must be from 1 to %d", n.attrs.Count, MaxSelected)
	}
	n.typ, n.shape = I32, Shape{Dim(n.attrs.Count), q[2], 1, 1}
	return errors.Join(checkEntries(n), expect("the weights", n.operands[PagedOthers], F32, q[1], q[2]))
}

func inferSparseAttention(n *Node) error {
	a, q := n.attrs, n.operands[PagedQueries].shape
	selected, sinks, prior := n.SparseOperands()
	switch want := max(PagedPages, selected, sinks, prior) + 1; {
	case len(n.operands) != want:
		return fmt.Errorf("got %d operands, and with these attributes it takes %d", len(n.operands), want)
	case a.Latent < 1 || a.Latent > q[0].Max():
		return fmt.Errorf("latent is %d: it must be from 1 to the key size, %s", a.Latent, q[0])
	case a.Selected && a.Window != 0:
		return errors.New("selected entries cannot have a window: use one or the other")
	}
	if n.typ, n.shape = F32, (Shape{Dim(a.Latent), q[1], q[2], 1}); a.Partial {
		n.shape[0]++
	}
	errs := []error{checkEntries(n), checkAttentionAttrs(a, q[0])}
	if selected >= 0 {
		errs = append(errs, expect("the selected entries", n.operands[selected], I32, n.operands[selected].shape[0], q[2]))
	}
	if sinks >= 0 {
		errs = append(errs, expect("the sinks", n.operands[sinks], F32, q[1]))
	}
	if prior >= 0 {
		errs = append(errs, expect("the prior", n.operands[prior], F32, Dim(a.Latent+1), q[1], q[2]))
	}
	return errors.Join(errs...)
}

func inferCompress(n *Node) error {
	gates, blocks := n.operands[PagedQueries], Dim(1)
	width, rows := gates.shape[0], gates.shape[1]
	if n.attrs.Overlap {
		blocks = 2
	}
	if !width.fixed() || width%blocks != 0 || width/blocks > MaxHeadSize {
		return fmt.Errorf("the gates must be [%d × a size up to %d, rows], not %s", blocks, MaxHeadSize, gates.shape)
	}
	if err := checkRatio(n.attrs.Ratio); err != nil {
		return err
	}
	n.typ, n.shape = F32, Shape{width / blocks, rows, 1, 1}
	return errors.Join(
		expect("the gates", gates, F32, width, rows),
		expect("the values", n.operands[PagedKeys], F32, width, rows),
		expect("the bias", n.operands[PagedOthers], F32, width, Dim(n.attrs.Ratio)),
		checkPaging(n, F32, 2*width, 1, rows))
}
