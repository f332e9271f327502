package models

import (
	"fmt"

	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// expertSettings is those that all mixtures of experts have.
type expertSettings struct {
	Experts     int64 `gguf:"expert_count" hf:"num_experts,num_local_experts,n_routed_experts" range:"0,1024"`
	ExpertsUsed int64 `gguf:"expert_used_count" hf:"num_experts_per_tok" range:"0,1024"`
	ExpertWidth int64 `gguf:"expert_feed_forward_length" hf:"moe_intermediate_size" range:"0,4194304"`
}

// experts checks the settings, and stacks each layer's experts if the file has a matrix
// for each. width is theirs if no setting gives it.
func (e expertSettings) experts(f *modelfile.File, layers, width int64) (nn.Experts, error) {
	if e.ExpertWidth != 0 {
		width = e.ExpertWidth
	}
	experts := nn.Experts{Count: e.Experts, Used: e.ExpertsUsed, Inner: width, Gate: nn.SwiGLU, Normalise: true}
	if e.ExpertsUsed < 1 || e.ExpertsUsed > e.Experts {
		return experts, fmt.Errorf("a token uses %d of %d experts, and must use from 1 to all", e.ExpertsUsed, e.Experts)
	}
	for layer := range layers {
		for _, module := range []string{"ffn_gate", "ffn_up", "ffn_down"} {
			if err := f.Tensors.Stack(fmt.Sprintf("blk.%d.%s", layer, module), e.Experts); err != nil {
				return experts, err
			}
		}
	}
	return experts, nil
}

// expertNames covers a matrix for each expert, which old GGUF files have too, and the stacks.
var expertNames = modelfile.Names{
	"layers.#.mlp.gate":                 "blk.#.ffn_gate_inp",
	"layers.#.mlp.experts.#.gate_proj":  "blk.#.ffn_gate.#",
	"layers.#.mlp.experts.#.up_proj":    "blk.#.ffn_up.#",
	"layers.#.mlp.experts.#.down_proj":  "blk.#.ffn_down.#",
	"layers.#.mlp.experts.#.w1":         "blk.#.ffn_gate.#",
	"layers.#.mlp.experts.#.w3":         "blk.#.ffn_up.#",
	"layers.#.mlp.experts.#.w2":         "blk.#.ffn_down.#",
	"layers.#.mlp.experts.gate_up_proj": "blk.#.ffn_gate_up_exps",
	"layers.#.mlp.experts.down_proj":    "blk.#.ffn_down_exps",
}
