package synth

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
)

// layout is a model's tensors, and how to make each. It learns them as the
// [nn.Weights] of the family's forward pass.
type layout struct {
	Spec
	mix      mix
	optional *regexp.Regexp
	tensors  []gguf.Tensor
	fills    map[string]fill
}

func (s Spec) layout() (*gguf.Metadata, *layout, error) {
	mix, err := parseMix(s.Mix)
	if err != nil {
		return nil, nil, err
	}
	meta := s.Metadata()
	l := &layout{Spec: s, mix: mix, optional: regexp.MustCompile(`(^|\.)(` + s.Optional + `)$`), fills: map[string]fill{}}
	for _, name := range slices.Sorted(maps.Keys(s.Values)) {
		source := inMemory{bytes.NewReader(graph.Floats(s.Values[name]).Bytes)}
		l.tensors = append(l.tensors, gguf.Tensor{Name: name, Shape: []int64{int64(len(s.Values[name]))}, Source: source})
		l.fills[name] = copied
	}
	f, err := modelfile.FromGGUF(meta, l.tensors)
	if err != nil {
		return nil, nil, err
	}
	return meta, l, models.Trace(f, l)
}

type inMemory struct{ *bytes.Reader }

func (inMemory) Origin() graph.Origin { return graph.Origin{} }

func (l *layout) Has(name string) bool {
	return name == "output.weight" && !l.Tied || l.Values[name] != nil || l.optional.MatchString(name)
}

func (l *layout) Take(name string, role nn.Role, shape []int64) (modelfile.Tensor, error) {
	t := gguf.Tensor{Name: name, Shape: shape, Source: inMemory{}}
	layer, module := parseName(name)
	if _, fixed := l.Types[module]; fixed || role == nn.Matrix || role == nn.Logits {
		t.Type = fitting(l.typeOf(layer, module, role), shape[0])
	}
	if err := t.Check(); err != nil {
		return t, err
	}
	if l.fills[name] == nil {
		l.tensors, l.fills[name] = append(l.tensors, t), l.fillOf(t, module, role)
	}
	if role == nn.Exact { // as it will be once it is loaded
		t.Type = graph.F32
	}
	return t, nil
}

// parseName takes "blk.3.ffn_up.weight" apart.
func parseName(name string) (layer int64, module string) {
	if _, err := fmt.Sscanf(name, "blk.%d.%s", &layer, &module); err != nil {
		module = name
	}
	return layer, strings.TrimSuffix(module, ".weight")
}

func (l *layout) typeOf(layer int64, module string, role nn.Role) graph.Type {
	switch fixed, ok := l.Types[module]; {
	case ok:
		return fixed
	case role == nn.Logits:
		return l.mix.output
	case module == "attn_qkv":
		return l.mix.fusedQKV
	case module == "attn_v" || strings.HasPrefix(module, "ffn_down"):
		return l.mix.sensitiveIn(layer, l.Layers)
	}
	return l.mix.most
}

// The standard deviation that a module gives to an input of deviation 1. Attention has
// to be sharp: if it averaged, all positions would grow alike and greedy output would
// settle on one token.
const (
	queryKeyGain = 1.5
	residualGain = 0.7
	logitGain    = 3
)

var gains = map[string]float64{
	"attn_q": queryKeyGain, "attn_k": queryKeyGain, "attn_qkv": queryKeyGain, "attn_q_norm": queryKeyGain, "attn_k_norm": queryKeyGain,
	"attn_output": residualGain, "ffn_down": residualGain, "post_attention_norm": residualGain, "post_ffw_norm": residualGain,
}

func (l *layout) fillOf(t gguf.Tensor, module string, role nn.Role) fill {
	gain, ok := gains[module]
	if !ok {
		gain = 1
	}
	perInput := float32(gain / math.Sqrt(float64(t.Shape[0])))
	for _, ending := range slices.Sorted(maps.Keys(l.Ranges)) {
		if bounds := l.Ranges[ending]; strings.HasSuffix(t.Name, ending) && role != nn.Logits {
			return between(bounds[0], bounds[1])
		}
	}
	switch {
	case role == nn.Gain:
		return between(float32(gain)-0.125, float32(gain)+0.125)
	case role == nn.Bias:
		return between(-0.125, 0.125)
	case role == nn.AsStored:
		return randomRows(0.5, nil)
	case module == "output":
		return randomRows(logitGain*perInput, func(id int64) bool { return !printable(id, l.Vocab) })
	case role == nn.Logits:
		return randomRows(logitGain*perInput, nil)
	case module == "token_embd":
		return randomRows(1, nil)
	}
	return randomRows(perInput, nil)
}
