package synth

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/gguf"
	"github.com/weft/weft/internal/quant"
)

// The standard deviation that each projection gives to an input of deviation 1.
// Attention has to be sharp: if it averaged, all positions would grow alike and
// greedy output would settle on one token.
const (
	queryKeyGain = 1.5
	residualGain = 0.7
	logitGain    = 3
)

type fill func(w io.Writer, t gguf.Tensor, rng *rand.Rand) error

// layout is a model's tensors, and how to make each.
type layout struct {
	tensors []gguf.Tensor
	fills   map[string]fill
	biases  bool // for the tensors added next
}

func (s Spec) layout(mix mix) *layout {
	l := &layout{fills: map[string]fill{}}
	if s.Tied {
		l.matrix("token_embd", mix.output, s.Width, s.Vocab, logitGain)
	} else {
		l.add("token_embd.weight", fitting(mix.most, s.Width), randomRows(1, nil), s.Width, s.Vocab)
		mute := func(id int64) bool { return !printable(id, s.Vocab) }
		l.add("output.weight", fitting(mix.output, s.Width), randomRows(perInput(logitGain, s.Width), mute), s.Width, s.Vocab)
	}
	if s.Rope.Divisors != nil {
		l.add("rope_freqs.weight", graph.F32, func(w io.Writer, _ gguf.Tensor, _ *rand.Rand) error {
			_, err := w.Write(graph.Floats(s.Rope.Divisors).Bytes)
			return err
		}, int64(len(s.Rope.Divisors)))
	}
	addLayer := s.addLlamaLayer
	if s.Arch == "gpt2" {
		l.add("position_embd.weight", graph.F32, randomRows(0.5, nil), s.Width, s.Context)
		l.biases, addLayer = true, s.addGPT2Layer
	}
	l.norm("output_norm", s.Width)
	for i := range s.Layers {
		addLayer(l, fmt.Sprintf("blk.%d.", i), mix, mix.sensitiveIn(i, s.Layers))
	}
	return l
}

func (s Spec) addLlamaLayer(l *layout, prefix string, mix mix, sensitive graph.Type) {
	queries, keys := s.Heads*s.HeadDim, s.KVHeads*s.HeadDim
	l.norm(prefix+"attn_norm", s.Width)
	l.biases = s.Arch == "qwen2"
	l.matrix(prefix+"attn_q", mix.most, s.Width, queries, queryKeyGain)
	l.matrix(prefix+"attn_k", mix.most, s.Width, keys, queryKeyGain)
	l.matrix(prefix+"attn_v", sensitive, s.Width, keys, 1)
	l.biases = false
	if s.Arch == "qwen3" {
		l.add(prefix+"attn_q_norm.weight", graph.F32, around(queryKeyGain), s.HeadDim)
		l.add(prefix+"attn_k_norm.weight", graph.F32, around(queryKeyGain), s.HeadDim)
	}
	l.matrix(prefix+"attn_output", mix.most, queries, s.Width, residualGain)
	l.norm(prefix+"ffn_norm", s.Width)
	l.matrix(prefix+"ffn_gate", mix.most, s.Width, s.FeedForward, 1)
	l.matrix(prefix+"ffn_up", mix.most, s.Width, s.FeedForward, 1)
	l.matrix(prefix+"ffn_down", sensitive, s.FeedForward, s.Width, residualGain)
}

func (s Spec) addGPT2Layer(l *layout, prefix string, mix mix, sensitive graph.Type) {
	l.norm(prefix+"attn_norm", s.Width)
	l.matrix(prefix+"attn_qkv", mix.fusedQKV, s.Width, 3*s.Width, queryKeyGain)
	l.matrix(prefix+"attn_output", mix.most, s.Width, s.Width, residualGain/queryKeyGain)
	l.norm(prefix+"ffn_norm", s.Width)
	l.matrix(prefix+"ffn_up", mix.most, s.Width, s.FeedForward, 1)
	l.matrix(prefix+"ffn_down", sensitive, s.FeedForward, s.Width, residualGain)
}

func (l *layout) add(name string, t graph.Type, f fill, shape ...int64) {
	l.tensors = append(l.tensors, gguf.Tensor{Name: name, Type: t, Shape: shape})
	l.fills[name] = f
}

func (l *layout) matrix(name string, t graph.Type, in, out int64, gain float64) {
	l.add(name+".weight", fitting(t, in), randomRows(perInput(gain, in), nil), in, out)
	l.bias(name, out)
}

func (l *layout) norm(name string, width int64) {
	l.add(name+".weight", graph.F32, around(1), width)
	l.bias(name, width)
}

func (l *layout) bias(name string, width int64) {
	if l.biases {
		l.add(name+".bias", graph.F32, around(0), width)
	}
}

func perInput(gain float64, inputs int64) float32 { return float32(gain / math.Sqrt(float64(inputs))) }

// randomRows fills a matrix, with zeros in the rows that mute accepts.
func randomRows(deviation float32, mute func(row int64) bool) fill {
	return func(w io.Writer, t gguf.Tensor, rng *rand.Rand) error {
		row := make([]byte, t.Type.RowBytes(t.Shape[0]))
		for i := range t.Shape[1] {
			if quant.Random(t.Type, row, rng, deviation); mute != nil && mute(i) {
				clear(row)
			}
			if _, err := w.Write(row); err != nil {
				return err
			}
		}
		return nil
	}
}

// around fills an F32 vector with values near centre.
func around(centre float32) fill {
	return func(w io.Writer, t gguf.Tensor, rng *rand.Rand) error {
		values := make([]float32, t.Len())
		for i := range values {
			values[i] = centre + (rng.Float32()-0.5)/4
		}
		_, err := w.Write(graph.Floats(values).Bytes)
		return err
	}
}
