package arch

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/internal/quant"
)

// reference is the four architectures in float64, a token at a time, with no graph.
type reference struct {
	model.Config
	weights      map[string][]float32
	keys, values map[int][][]float64 // by layer, then position
}

func newReference(m *model.Model) (*reference, error) {
	r := &reference{m.Config, map[string][]float32{}, map[int][][]float64{}, map[int][][]float64{}}
	for name, t := range m.Tensors {
		raw := make([]byte, t.Bytes())
		if _, err := t.Source.ReadAt(raw, 0); err != nil {
			return nil, err
		}
		r.weights[name] = make([]float32, t.Len())
		quant.Decode(t.Type, r.weights[name], raw)
	}
	return r, nil
}

// next takes the sequence's next token and returns the logits.
func (r *reference) next(token int32) []float64 {
	position, width := len(r.keys[0]), int(r.Width)
	x := make([]float64, width)
	add(x, r.weights["token_embd.weight"][int(token)*width:][:width])
	if r.Arch == "gpt2" {
		add(x, r.weights["position_embd.weight"][position*width:][:width])
	}
	for layer := range int(r.Layers) {
		blk := fmt.Sprintf("blk.%d.", layer)
		q, k, v := r.project(blk, r.norm(blk+"attn_norm", x), position)
		add(x, r.linear(blk+"attn_output", r.attend(layer, q, k, v)))
		add(x, r.feedForward(blk, r.norm(blk+"ffn_norm", x)))
	}
	if r.weights["output.weight"] == nil {
		return r.linear("token_embd", r.norm("output_norm", x))
	}
	return r.linear("output", r.norm("output_norm", x))
}

func add[T float32 | float64](x []float64, y []T) {
	for i := range y {
		x[i] += float64(y[i])
	}
}

func dot[T float32 | float64](x []float64, y []T) (sum float64) {
	for i := range x {
		sum += x[i] * float64(y[i])
	}
	return sum
}

func (r *reference) linear(name string, x []float64) (y []float64) {
	for row := range slices.Chunk(r.weights[name+".weight"], len(x)) {
		y = append(y, dot(x, row))
	}
	add(y, r.weights[name+".bias"])
	return y
}

func (r *reference) norm(name string, x []float64) []float64 {
	y, n := slices.Clone(x), float64(len(x))
	if r.Arch == "gpt2" {
		mean := dot(x, slices.Repeat([]float64{1 / n}, len(x)))
		add(y, slices.Repeat([]float64{-mean}, len(x)))
	}
	root := math.Sqrt(dot(y, y)/n + float64(r.NormEpsilon))
	for i, gain := range r.weights[name+".weight"] {
		y[i] *= float64(gain) / root
	}
	add(y, r.weights[name+".bias"])
	return y
}

func (r *reference) project(blk string, x []float64, position int) (q, k, v []float64) {
	if r.Arch == "gpt2" {
		parts := slices.Collect(slices.Chunk(r.linear(blk+"attn_qkv", x), len(x)))
		return parts[0], parts[1], parts[2]
	}
	rotated := func(name string) []float64 {
		y := r.linear(name, x)
		for head := range slices.Chunk(y, int(r.HeadDim)) {
			if r.Arch == "qwen3" {
				copy(head, r.norm(name+"_norm", head))
			}
			r.rotate(head, position)
		}
		return y
	}
	return rotated(blk + "attn_q"), rotated(blk + "attn_k"), r.linear(blk+"attn_v", x)
}

func (r *reference) rotate(head []float64, position int) {
	pairs := len(head) / 2
	for i := range pairs {
		angle := float64(position) / math.Pow(float64(r.Rope.Base), float64(i)/float64(pairs))
		if r.Rope.Divisors != nil {
			angle /= float64(r.Rope.Divisors[i])
		}
		a, b := i, i+pairs
		if r.Arch == "llama" {
			a, b = 2*i, 2*i+1
		}
		sin, cos := math.Sincos(angle)
		head[a], head[b] = head[a]*cos-head[b]*sin, head[a]*sin+head[b]*cos
	}
}

func (r *reference) attend(layer int, q, k, v []float64) []float64 {
	r.keys[layer], r.values[layer] = append(r.keys[layer], cached(k)), append(r.values[layer], cached(v))
	first, size := 0, int(r.HeadDim)
	if window := int(r.Window(layer)); window > 0 {
		first = max(len(r.keys[layer])-window, 0)
	}
	mixed := make([]float64, len(q))
	for head := range int(r.Heads) {
		shared, out := head/int(r.Heads/r.KVHeads)*size, mixed[head*size:][:size]
		var total float64
		for p := first; p < len(r.keys[layer]); p++ {
			weight := math.Exp(dot(q[head*size:][:size], r.keys[layer][p][shared:]) / math.Sqrt(float64(size)))
			for i := range out {
				out[i] += weight * r.values[layer][p][shared+i]
			}
			total += weight
		}
		for i := range out {
			out[i] /= total
		}
	}
	return mixed
}

// cached rounds to the type of a graph.Builder's cache.
func cached(x []float64) []float64 {
	for i := range x {
		x[i] = float64(quant.F16ToF32(quant.F32ToF16(float32(x[i]))))
	}
	return x
}

func (r *reference) feedForward(blk string, x []float64) []float64 {
	h := r.linear(blk+"ffn_up", x)
	if r.Arch == "gpt2" {
		for i, u := range h {
			h[i] = u / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(u+0.044715*u*u*u)))
		}
	} else {
		for i, gate := range r.linear(blk+"ffn_gate", x) {
			h[i] *= gate / (1 + math.Exp(-gate))
		}
	}
	return r.linear(blk+"ffn_down", h)
}
