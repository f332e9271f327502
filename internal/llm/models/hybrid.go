package models

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// hybridSettings is those of a model in which some layers attend and others are recurrent.
type hybridSettings struct {
	// These two may be lists, with 0 for the layers that do not attend.
	Heads    modelfile.PerLayer[int64] `gguf:"attention.head_count" hf:"num_attention_heads" range:"0,4096"`
	KVHeads  modelfile.PerLayer[int64] `gguf:"attention.head_count_kv" hf:"num_key_value_heads" range:"0,4096"`
	HeadDim  int64                     `gguf:"attention.key_length" hf:"head_dim,attention_head_dim" range:"0,4096"`
	ValueDim int64                     `gguf:"attention.value_length"`

	// A recurrent layer has a state of StateKeyDim × StateValueDim for each head. The heads
	// of a group share their queries and keys, which Mamba calls C and B.
	StateHeads    int64 `gguf:"ssm.time_step_rank" hf:"linear_num_value_heads,mamba_num_heads" range:"1,4096"`
	StateGroups   int64 `gguf:"ssm.group_count" hf:"linear_num_key_heads,mamba_n_groups,n_groups" range:"1,4096"`
	StateKeyDim   int64 `gguf:"ssm.state_size" hf:"linear_key_head_dim,ssm_state_size" range:"1,1024"`
	StateValueDim int64 `hf:"linear_value_head_dim,mamba_head_dim" range:"1,1024"`
	StateWidth    int64 `gguf:"ssm.inner_size" range:"1,4194304"` // of all the heads' values
	Kernel        int64 `gguf:"ssm.conv_kernel" hf:"linear_conv_kernel_dim,mamba_d_conv,conv_kernel" range:"2,16"`
}

// hybrid checks the settings, and returns the attention of the layers that have it.
// A folder's decay rates, which it stores as logarithms, get the form that a GGUF's have.
func (h *hybridSettings) hybrid(f *modelfile.File, width int64) (nn.Attention, error) {
	most := func(counts modelfile.PerLayer[int64]) int64 {
		return slices.Max(append([]int64{counts.All}, counts.Each...))
	}
	if most(h.Heads) == 0 {
		return nn.Attention{}, errors.New("num_attention_heads or attention.head_count is 0 or missing: download or convert the model again")
	}
	a, err := headSettings{Heads: most(h.Heads), KVHeads: most(h.KVHeads), HeadDim: h.HeadDim, ValueDim: h.ValueDim}.heads(width)
	if f.IsFolder {
		h.StateWidth = h.StateHeads * h.StateValueDim
		err = cmp.Or(err, f.Tensors.Change(`\.ssm_a$`, negatedExp))
	}
	switch {
	case h.StateHeads%h.StateGroups != 0:
		return a, fmt.Errorf("%d recurrent heads cannot share %d key heads evenly: download or convert the model again", h.StateHeads, h.StateGroups)
	case h.StateWidth%h.StateHeads != 0:
		return a, fmt.Errorf("ssm.inner_size is %d, which %d heads cannot share evenly: download or convert the model again", h.StateWidth, h.StateHeads)
	}
	return a, err
}

func negatedExp(t modelfile.Tensor) (modelfile.Tensor, error) {
	return modelfile.Map(t, "negated exp", func(x float32) float32 { return float32(-math.Exp(float64(x))) }), nil
}

// steps gives the size of each head's step in each row. Times ssm_a, it is the logarithm of the state's decay.
func (h *hybridSettings) steps(l nn.Scope, projected *graph.Tensor) *graph.Tensor {
	return projected.Add(l.Weight("ssm_dt.bias", nn.Bias, h.StateHeads)).Softplus()
}

// rename replaces a part of the tensors' names, where that takes no other tensor's name.
func rename(tensors modelfile.Tensors, pattern, replacement string) {
	matcher := regexp.MustCompile(pattern)
	for name, t := range maps.Clone(tensors) {
		t.Name = matcher.ReplaceAllString(name, replacement)
		if _, taken := tensors[t.Name]; !taken {
			delete(tensors, name)
			tensors[t.Name] = t
		}
	}
}

// stateKeys sets the keys of the recurrent layers in a shape's file.
func stateKeys(k Keys, heads, groups, keyDim, valueDim int64) {
	k.Int("ssm.time_step_rank", heads)
	k.Int("ssm.group_count", groups)
	k.Int("ssm.state_size", keyDim)
	k.Int("ssm.inner_size", heads*valueDim)
	k.Int("ssm.conv_kernel", 4)
}

// slowDecays lets a random model's state last for tens of tokens, so that an error in it shows.
var slowDecays = map[string][2]float32{"ssm_a": {-0.5, -0.02}, "ssm_dt.bias": {-3, 0}}
