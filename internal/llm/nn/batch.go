package nn

import (
	"encoding/binary"
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
)

// The inputs, I32 [rows], that have each row's token and its position.
const (
	InputTokens    = "tokens"
	InputPositions = "positions"
)

// The other inputs, all I32 but inputChanges.
const (
	inputSequences = "sequences"   // [rows]: each row's row of the page tables
	inputPages     = "pages"       // [pages, sequences]: see graph.Attention
	inputLoads     = "loads"       // [rows]: see cache.Placement
	inputStores    = "stores"      // [rows]
	inputTypes     = "token_types" // [rows]; only in an encoder that reads pairs
	inputPicked    = "picked"      // [picked]: the rows that need a prediction; may be empty
	inputFull      = "full"        // [full]: indices into inputPicked that need every logit; may be empty
	inputTargets   = "targets"     // [1, picked]: tokens to score; only with Limits.Score

	// Only after Scope.PruneOnward.
	inputPickedPositions = "picked_positions" // [picked]
	inputPickedSequences = "picked_sequences" // [picked]

	// Only with Limits.Steer; see graph.Steering.
	inputMasks     = "masks"       // [words, masks]
	inputMaskOfRow = "mask_of_row" // [picked]
	inputPlaces    = "places"      // [2, edits]
	inputChanges   = "changes"     // [2, edits]
)

// windowInput names the page table of the layers with a window of the given size.
func windowInput(size int) string { return fmt.Sprint(inputPages, ".", size) }

// Batch collects the inputs of one run. The zero value is empty.
type Batch struct {
	tokens, positions, sequences []int32
	loads, stores                []int32
	next, drafted                []int32
	placements                   []cache.Placement
	images                       map[int32][]ImageSpan // by sequence
	types                        []int32               // may be shorter than tokens; the rest are 0

	picked, full, targets []int32
	masks                 [][]uint32
	maskOfRow, places     []int32
	changes               []float32
}

// Rows is the number of tokens so far.
func (b *Batch) Rows() int { return len(b.tokens) }

// Picks is the number of rows that have been picked.
func (b *Batch) Picks() int { return len(b.picked) }

// Edits is the number of edits that those have.
func (b *Batch) Edits() int { return len(b.places) / 2 }

// Add appends the next tokens of a sequence.
func (b *Batch) Add(tokens []int32, at cache.Placement) {
	for i, id := range tokens {
		b.tokens, b.next = append(b.tokens, id), append(b.next, tokens[min(i+1, len(tokens)-1)])
		b.positions = append(b.positions, int32(at.Position+i))
		b.sequences = append(b.sequences, int32(len(b.placements)))
	}
	b.loads, b.stores = append(b.loads, at.Loads...), append(b.stores, at.Stores...)
	b.placements = append(b.placements, at)
}

// SetTokenTypes gives the types of the rows that were added last.
func (b *Batch) SetTokenTypes(types []int32) {
	b.types = append(b.tokenTypes(b.Rows()-len(types)), types...)
}

func (b *Batch) tokenTypes(rows int) []int32 {
	return append(b.types, make([]int32, rows-len(b.types))...)
}

// Edit changes a token's logit; see graph.Tensor.Steer.
type Edit struct {
	Token         int32
	Penalty, Bias float32
}

// PickOptions say what a row's prediction is to be like.
type PickOptions struct {
	AllLogits bool
	Mask      []uint32 // nil allows every token
	Edits     []Edit
	Target    int32 // the token to score, with Limits.Score
}

// Picked is the place of a row's results in the outputs.
type Picked struct {
	Index int
	full  int // the index of its logits, or −1
}

// Pick asks for the prediction, or the vector, of a row.
func (b *Batch) Pick(row int, o PickOptions) Picked {
	at, mask := Picked{len(b.picked), -1}, int32(-1)
	b.picked, b.targets = append(b.picked, int32(row)), append(b.targets, o.Target)
	if o.AllLogits {
		at.full, b.full = len(b.full), append(b.full, int32(at.Index))
	}
	if o.Mask != nil {
		mask, b.masks = int32(len(b.masks)), append(b.masks, o.Mask)
	}
	b.maskOfRow = append(b.maskOfRow, mask)
	for _, e := range o.Edits {
		b.places, b.changes = append(b.places, e.Token, int32(at.Index)), append(b.changes, e.Penalty, e.Bias)
	}
	return at
}

// Inputs returns the batch as the inputs of a run of the network.
func (b *Batch) Inputs(n *Network) map[string]graph.Data {
	in := map[string]graph.Data{
		InputTokens:    graph.Ints(b.tokens),
		InputPositions: graph.Ints(b.positions),
		inputSequences: graph.Ints(b.sequences),
		inputPicked:    graph.Ints(b.picked),
	}
	if n.Graph.Lookup(inputPages) != nil {
		in[inputPages] = b.pageTable(func(p cache.Placement) []int32 { return p.Pages })
	}
	for i, w := range n.State.Windows {
		in[windowInput(w.Size)] = b.pageTable(func(p cache.Placement) []int32 { return p.Windows[i] })
	}
	if n.State.Slots > 0 {
		in[inputLoads], in[inputStores] = graph.Ints(b.loads), graph.Ints(b.stores)
	}
	if n.Graph.Lookup(inputTypes) != nil {
		in[inputTypes] = graph.Ints(b.tokenTypes(b.Rows()))
	}
	if n.Graph.Lookup(inputPickedPositions) != nil {
		in[inputPickedPositions], in[inputPickedSequences] = b.ofPicked(b.positions), b.ofPicked(b.sequences)
	}
	if n.Limits.Images != nil {
		b.addImageInputs(n, in)
	}
	if !n.Embeds() {
		in[inputFull] = graph.Ints(b.full)
	}
	if n.Limits.DraftHead {
		in[inputNext], in[InputDrafted] = graph.Ints(b.next), graph.Ints(b.drafted)
	}
	if n.Limits.Score {
		in[inputTargets] = graph.Ints(b.targets, 1, int64(len(b.targets)))
	}
	if n.Limits.Steer {
		in[inputMasks] = padded(b.masks, maskWords(n.Vocab))
		in[inputMaskOfRow] = graph.Ints(b.maskOfRow)
		in[inputPlaces] = graph.Ints(b.places, 2, int64(b.Edits()))
		in[inputChanges] = graph.Floats(b.changes, 2, int64(b.Edits()))
	}
	return in
}

func (b *Batch) ofPicked(ofRows []int32) graph.Data {
	values := make([]int32, len(b.picked))
	for i, row := range b.picked {
		values[i] = ofRows[row]
	}
	return graph.Ints(values)
}

func (b *Batch) pageTable(pages func(cache.Placement) []int32) graph.Data {
	rows, longest := make([][]int32, len(b.placements)), 0
	for i, p := range b.placements {
		rows[i] = pages(p)
		longest = max(longest, len(rows[i]))
	}
	return padded(rows, longest)
}

// padded is a matrix of the rows, cut or filled with zeros to one length.
func padded[T int32 | uint32](rows [][]T, length int) graph.Data {
	raw := make([]byte, 4*length*len(rows))
	for i, row := range rows {
		for j, value := range row[:min(len(row), length)] {
			binary.LittleEndian.PutUint32(raw[4*(i*length+j):], uint32(value))
		}
	}
	return graph.Data{Type: graph.I32, Shape: []int64{int64(length), int64(len(rows))}, Bytes: raw}
}
