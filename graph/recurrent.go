package graph

import (
	"errors"
	"fmt"
)

// A recurrent operation keeps a state for each sequence in a slot of a state tensor,
// and takes its rows in order. Two I32 vectors say what each row does with the slots:
//
//	Loads[r]   the slot whose state row r starts from, LoadPrevious or LoadZeros
//	Stores[r]  the slot that gets the state after row r, or StoreNone
//
// A stretch is a row that does not load LoadPrevious, and those after it that do. It
// may store to any number of slots, among them the one that it loaded. A slot that one
// stretch stores to must not be loaded or stored by another in the same run. A slot out
// of range fails the run, as does LoadPrevious in the first row.
const (
	LoadPrevious = -1 // carry on from the row before
	LoadZeros    = -2 // start a sequence
	StoreNone    = -1
)

// The positions of causal_conv's operands in [Node.Operands].
const (
	ConvInput = iota
	ConvWeights
	ConvState
	ConvLoads
	ConvStores
)

// CausalConv holds the operands of [Builder.CausalConv].
type CausalConv struct {
	X             *Tensor // f32 [channels, rows]
	Weights       *Tensor // f32 [kernel, channels]; kernel is from 2 to MaxConvKernel
	State         *Tensor // f32 state [channels, kernel − 1, slots]: the latest inputs, oldest first
	Loads, Stores *Tensor // i32 [rows]: see LoadPrevious
}

// CausalConv convolves each channel along the rows of a sequence. The result, [channels,
// rows], is the sum over j of Weights[j, c] times channel c of the input that came
// kernel − 1 − j rows earlier. It is a recurrent operation: see [LoadPrevious].
func (b *Builder) CausalConv(c CausalConv) *Tensor {
	return b.Apply(OpCausalConv, Attrs{}, c.X, c.Weights, c.State, c.Loads, c.Stores)
}

// The positions of linear_attention's operands in [Node.Operands]. The last may be absent.
const (
	LinearQueries = iota
	LinearKeys
	LinearValues
	LinearState
	LinearLoads
	LinearStores
	LinearDecay
	LinearBeta
)

// LinearAttention holds the operands and constants of [Builder.LinearAttention].
type LinearAttention struct {
	Queries, Keys *Tensor // f32 [key size, key heads, rows]; key heads divides heads
	Values        *Tensor // f32 [value size, heads, rows]
	State         *Tensor // f32 state [value size, key size, heads, slots]
	Loads, Stores *Tensor // i32 [rows]: see LoadPrevious
	Decay         *Tensor // f32 [heads, rows]: a logarithm
	Beta          *Tensor // f32 [heads, rows], or nil
	// Tiled makes head h read key head h % key heads, and not h / (heads / key heads).
	Tiled bool
}

// LinearAttention keeps a matrix S for each head. For each row it computes
//
//	S ← S × exp(decay)
//	S ← S + k ⊗ beta (v − Sᵀk)   the gated delta rule, or without Beta
//	S ← S + k ⊗ v                Mamba-2's scan
//
// and gives Sᵀq, as [value size, heads, rows]. A device may take a decay below −60
// for −∞. It is a recurrent operation: see [LoadPrevious].
func (b *Builder) LinearAttention(a LinearAttention) *Tensor {
	return b.Apply(OpLinearAttention, Attrs{Tiled: a.Tiled},
		append([]*Tensor{a.Queries, a.Keys, a.Values, a.State, a.Loads, a.Stores, a.Decay}, present(a.Beta)...)...)
}

// checkSlots takes the state, the loads and the stores, and the dimensions of one slot.
func checkSlots(operands []*Node, rows Dim, slot ...Dim) error {
	state := operands[0]
	if state.op != OpState {
		return fmt.Errorf("the state must be a state tensor, not %s", state)
	}
	return errors.Join(
		expect("the state", state, F32, append(slot, state.shape[len(slot)])...),
		expect("the loads", operands[1], I32, rows),
		expect("the stores", operands[2], I32, rows))
}

func inferCausalConv(n *Node) error {
	x, weights := n.operands[ConvInput], n.operands[ConvWeights]
	channels, rows, kernel := x.shape[0], x.shape[1], weights.shape[0]
	n.typ, n.shape = F32, x.shape
	if kernel < 2 || kernel > MaxConvKernel {
		return fmt.Errorf("the weights must be [kernel from 2 to %d, channels], not %s", MaxConvKernel, weights.shape)
	}
	return errors.Join(
		expect("the input", x, F32, channels, rows),
		expect("the weights", weights, F32, kernel, channels),
		checkSlots(n.operands[ConvState:], rows, channels, kernel-1))
}

func inferLinearAttention(n *Node) error {
	q, values := n.operands[LinearQueries], n.operands[LinearValues]
	keySize, keyHeads, rows, valueSize, heads := q.shape[0], q.shape[1], q.shape[2], values.shape[0], values.shape[1]
	n.typ, n.shape = F32, values.shape
	switch {
	case q.shape[3] != 1 || max(keySize, valueSize) > MaxHeadSize:
		return fmt.Errorf("the queries %s and values %s must be [head size up to %d, heads, rows]", q.shape, values.shape, MaxHeadSize)
	case !keyHeads.fixed() || !heads.fixed() || heads%keyHeads != 0:
		return fmt.Errorf("%s key heads do not divide %s heads", keyHeads, heads)
	}
	errs := []error{
		expect("the keys", n.operands[LinearKeys], F32, q.shape[:]...),
		expect("the values", values, F32, valueSize, heads, rows),
		checkSlots(n.operands[LinearState:], rows, valueSize, keySize, heads),
	}
	for i, gate := range n.operands[LinearDecay:] {
		errs = append(errs, expect([]string{"the decay", "beta"}[i], gate, F32, heads, rows))
	}
	return errors.Join(errs...)
}
