package models_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

// plain is what the reference must be told of a model. It reads no settings from the file.
type plain struct {
	synth.Spec
	Rope             nn.Rope
	Windows          [2]int
	RawExpertWeights bool
}

func (p plain) Window(layer int) int { return p.Windows[layer] }

const normEpsilon, windowRopeBase = 1e-5, 10000

// reference is Llama and its near kin in float64, a token at a time, with no graph.
type reference struct {
	plain
	weights      map[string][]float32
	keys, values map[int][][]float64 // by layer, then position
}

func newReference(m *models.Model, p plain) (*reference, error) {
	r := &reference{p, map[string][]float32{}, map[int][][]float64{}, map[int][][]float64{}}
	r.Rope.Dims, r.Rope.Base = cmp.Or(r.Rope.Dims, r.HeadDim), cmp.Or(r.Rope.Base, 10000)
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
	if r.Arch == "gemma3" {
		scale(x, math.Sqrt(float64(width)))
	}
	if r.Arch == "gpt2" {
		add(x, r.weights["position_embd.weight"][position*width:][:width])
	}
	for layer := range int(r.Layers) {
		blk := fmt.Sprintf("blk.%d.", layer)
		q, k, v := r.project(layer, r.norm(blk+"attn_norm", x), position)
		r.remember(layer, k, v)
		add(x, r.norm(blk+"post_attention_norm", r.linear(blk+"attn_output", r.attend(layer, q))))
		add(x, r.norm(blk+"post_ffw_norm", r.feedForward(blk, r.norm(blk+"ffn_norm", x))))
	}
	if r.weights["output.weight"] == nil {
		return r.linear("token_embd", r.norm("output_norm", x))
	}
	return r.linear("output", r.norm("output_norm", x))
}

// embed takes a whole text and returns BERT's vector for it.
func (r *reference) embed(tokens []int32) []float64 {
	width, rows := int(r.Width), make([][]float64, len(tokens))
	for i, token := range tokens {
		x := make([]float64, width)
		add(x, r.weights["token_embd.weight"][int(token)*width:][:width])
		add(x, r.weights["token_types.weight"][:width])
		add(x, r.weights["position_embd.weight"][i*width:][:width])
		rows[i] = r.norm("token_embd_norm", x)
	}
	for layer := range int(r.Layers) {
		blk := fmt.Sprintf("blk.%d.", layer)
		for _, x := range rows {
			r.remember(layer, r.linear(blk+"attn_k", x), r.linear(blk+"attn_v", x))
		}
		for i, x := range rows {
			add(x, r.linear(blk+"attn_output", r.attend(layer, r.linear(blk+"attn_q", x))))
			x = r.norm(blk+"attn_output_norm", x)
			add(x, r.feedForward(blk, x))
			rows[i] = r.norm(blk+"layer_output_norm", x)
		}
	}
	if r.Pooling == modelfile.MeanPooling {
		for _, x := range rows[1:] {
			add(rows[0], x)
		}
	}
	return scale(rows[0], 1/math.Sqrt(dot(rows[0], rows[0])))
}

func scale(x []float64, factor float64) []float64 {
	for i := range x {
		x[i] *= factor
	}
	return x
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

// norm leaves x as it is if the model has no such norm.
func (r *reference) norm(name string, x []float64) []float64 {
	y, n := slices.Clone(x), float64(len(x))
	if r.Arch == "gpt2" || r.Arch == "bert" {
		mean := dot(x, slices.Repeat([]float64{1 / n}, len(x)))
		add(y, slices.Repeat([]float64{-mean}, len(x)))
	}
	root := math.Sqrt(dot(y, y)/n + normEpsilon)
	for i, gain := range r.weights[name+".weight"] {
		y[i] *= float64(gain) / root
	}
	add(y, r.weights[name+".bias"])
	return y
}

func (r *reference) project(layer int, x []float64, position int) (q, k, v []float64) {
	blk := fmt.Sprintf("blk.%d.", layer)
	all := slices.Concat(r.linear(blk+"attn_qkv", x), r.linear(blk+"attn_q", x), r.linear(blk+"attn_k", x), r.linear(blk+"attn_v", x))
	queries, keys := r.Heads*r.HeadDim, r.KVHeads*r.HeadDim
	q, k, v = all[:queries], all[queries:queries+keys], all[queries+keys:]
	for name, y := range map[string][]float64{"attn_q_norm": q, "attn_k_norm": k} {
		for head := range slices.Chunk(y, int(r.HeadDim)) {
			if r.Arch != "gpt2" {
				copy(head, r.norm(blk+name, head))
				r.rotate(head[:r.Rope.Dims], layer, position)
			}
		}
	}
	return q, k, v
}

func (r *reference) rotate(head []float64, layer, position int) {
	pairs, base := len(head)/2, r.Rope.Base
	if r.Arch == "gemma3" && r.Window(layer) > 0 {
		base = windowRopeBase
	}
	scale(head, float64(cmp.Or(r.Rope.Gain, 1)))
	for i := range pairs {
		angle := float64(position) / math.Pow(float64(base), float64(i)/float64(pairs))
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

func (r *reference) remember(layer int, k, v []float64) {
	r.keys[layer], r.values[layer] = append(r.keys[layer], cached(k)), append(r.values[layer], cached(v))
}

func (r *reference) attend(layer int, q []float64) []float64 {
	first, size := 0, int(r.HeadDim)
	if window := r.Window(layer); window > 0 {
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
	if r.Experts > 0 {
		return r.experts(blk, x)
	}
	h, gate := r.linear(blk+"ffn_up", x), r.linear(blk+"ffn_gate", x)
	if r.Arch == "phi3" {
		gate, h = h[:r.FeedForward], h[r.FeedForward:]
	}
	for i, u := range h {
		switch r.Arch {
		case "gpt2":
			h[i] = gelu(u)
		case "bert":
			h[i] = u / 2 * (1 + math.Erf(u/math.Sqrt2))
		case "gemma3":
			h[i] *= gelu(gate[i])
		default:
			h[i] *= silu(gate[i])
		}
	}
	return r.linear(blk+"ffn_down", h)
}

func gelu(x float64) float64 { return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) }

func silu(x float64) float64 { return x / (1 + math.Exp(-x)) }

func (r *reference) experts(blk string, x []float64) []float64 {
	scores := r.linear(blk+"ffn_gate_inp", x)
	least := slices.Sorted(slices.Values(scores))[r.Experts-r.ExpertsUsed]
	gates, ups := r.linear(blk+"ffn_gate_exps", x), r.linear(blk+"ffn_up_exps", x)
	y, inner, total := make([]float64, len(x)), int(r.FeedForward), 0.0
	for expert, score := range scores {
		if score >= least || r.RawExpertWeights {
			total += math.Exp(score)
		}
		if score < least {
			continue
		}
		h := ups[expert*inner:][:inner]
		for i := range h {
			h[i] *= silu(gates[expert*inner+i]) * math.Exp(score)
		}
		for i := range y {
			y[i] += dot(h, r.weights[blk+"ffn_down_exps.weight"][(expert*len(y)+i)*inner:])
		}
	}
	return scale(y, 1/total)
}
