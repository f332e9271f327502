package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/graph"
)

const (
	layers, width, hidden = 2, 64, 128
	heads, kvHeads        = 4, 2
	headSize              = width / heads
	vocabulary            = 256 + 2 // the bytes, and two tokens that the tokenizer needs
	ropeBase, epsilon     = 10000, 1e-5

	window, windows = 64, 4 // a batch is a few windows of text
	rows            = window * windows
)

// llama is the forward pass, whose parameters have their GGUF names.
type llama struct {
	*graph.Builder
	rng        *rand.Rand
	parameters []string

	positions, frequencies, mask *graph.Tensor
}

func newLlama() *llama {
	m := &llama{Builder: graph.NewBuilder(), rng: rand.New(rand.NewPCG(1, 2))}
	m.addConstants()
	x := m.matrix("token_embd", width, vocabulary).GetRows(m.Input("tokens", graph.I32, rows))
	for layer := range layers {
		block := fmt.Sprintf("blk.%d.", layer)
		x = x.Add(m.attention(block, m.norm(block+"attn_norm", x)))
		h := m.norm(block+"ffn_norm", x)
		h = m.linear(block+"ffn_gate", h, hidden).SwiGLU(m.linear(block+"ffn_up", h, hidden))
		x = x.Add(m.linear(block+"ffn_down", h, width))
	}
	logits := m.linear("output", m.norm("output_norm", x), vocabulary)
	surprise := logits.LogSumExp().Sub(logits.Gather(m.Input("targets", graph.I32, 1, rows)))
	m.Output("loss", surprise.Reshape(rows).Mean())
	return m
}

// attention is written out, since the fused operation works on a cache and has no gradient.
func (m *llama) attention(block string, x *graph.Tensor) *graph.Tensor {
	project := func(name string, count graph.Dim, rotate bool) *graph.Tensor {
		y := m.linear(block+name, x, count*headSize).Reshape(headSize, count, rows)
		if rotate {
			y = y.RoPE(m.positions, m.frequencies, false)
		}
		return y.Reshape(headSize, count, window, windows).Permute(0, 2, 1)
	}
	q, k, v := project("attn_q", heads, true), project("attn_k", kvHeads, true), project("attn_v", kvHeads, false)
	weights := m.MatMul(k, q).Scale(float32(1/math.Sqrt(headSize)), 0).Add(m.mask).Softmax()
	return m.linear(block+"attn_output", m.MatMul(v.Transpose(), weights).Permute(0, 2, 1).Reshape(width, rows), width)
}

func (m *llama) linear(name string, x *graph.Tensor, outputs graph.Dim) *graph.Tensor {
	return m.MatMul(m.matrix(name, x.Shape()[0].Max(), outputs.Max()), x)
}

func (m *llama) norm(name string, x *graph.Tensor) *graph.Tensor {
	return x.RMSNorm(m.parameter(name, graph.Floats(slices.Repeat([]float32{1}, width))), epsilon)
}

func (m *llama) matrix(name string, inputs, outputs int64) *graph.Tensor {
	values := make([]float32, inputs*outputs)
	for i := range values {
		values[i] = float32(0.05 * m.rng.NormFloat64())
	}
	return m.parameter(name, graph.Floats(values, inputs, outputs))
}

func (m *llama) parameter(name string, first graph.Data) *graph.Tensor {
	m.parameters = append(m.parameters, name+".weight")
	return m.Constant(name+".weight", first)
}

func (m *llama) addConstants() {
	positions, frequencies, mask := make([]int32, rows), make([]float32, headSize/2), make([]float32, window*window)
	for i := range positions {
		positions[i] = int32(i % window)
	}
	for i := range frequencies {
		frequencies[i] = float32(math.Pow(ropeBase, -2*float64(i)/headSize))
	}
	for i := range mask {
		if key, query := i%window, i/window; key > query {
			mask[i] = float32(math.Inf(-1))
		}
	}
	m.positions, m.frequencies = m.Constant("positions", graph.Ints(positions)), m.Constant("frequencies", graph.Floats(frequencies))
	m.mask = m.Constant("mask", graph.Floats(mask, window, window))
}
