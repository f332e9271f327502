package models

import (
	"cmp"
	"fmt"

	"github.com/weft/weft/graph"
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

// routingSettings is those of the router that DeepSeek brought in, and of its shared experts.
type routingSettings struct {
	Scoring       string  `hf:"scoring_func"`
	ScoringCode   int     `gguf:"expert_gating_func"`
	Choice        string  `hf:"topk_method"`
	Groups        int64   `gguf:"expert_group_count" hf:"n_group" range:"0,1024"`
	GroupsUsed    int64   `gguf:"expert_group_used_count" hf:"topk_group" range:"0,1024"`
	Normalise     bool    `gguf:"expert_weights_norm" hf:"norm_topk_prob"`
	WeightScale   float32 `gguf:"expert_weights_scale" hf:"routed_scaling_factor"`
	SharedExperts int64   `gguf:"expert_shared_count" hf:"n_shared_experts" range:"0,1024"`
	// SharedWidth is that of them all, if they are not as wide as the other experts.
	SharedWidth int64 `gguf:"expert_shared_feed_forward_length" hf:"moe_shared_expert_intermediate_size" range:"0,4194304"`
}

// scoringNames gives config.json's name for each value of expert_gating_func.
var scoringNames = map[int]string{1: "softmax", 2: "sigmoid", 4: "sqrtsoftplus"}

var scorings = map[string]func(logits *graph.Tensor) *graph.Tensor{
	"softmax":      (*graph.Tensor).Softmax,
	"sigmoid":      (*graph.Tensor).Sigmoid,
	"sqrtsoftplus": func(logits *graph.Tensor) *graph.Tensor { return logits.Softplus().Sqrt() },
}

// route checks the settings, and gives the experts that router.
func (r routingSettings) route(e nn.Experts) (nn.Experts, error) {
	if r.ScoringCode != 0 {
		r.Scoring = cmp.Or(scoringNames[r.ScoringCode], fmt.Sprint(r.ScoringCode))
	}
	if e.Score = scorings[r.Scoring]; e.Score == nil {
		return e, fmt.Errorf("the router's scoring_func or expert_gating_func is %.40q, which is not supported: use a model with softmax or sigmoid", r.Scoring)
	}
	e.Normalise, e.Scale, e.Shared = r.Normalise, r.WeightScale, cmp.Or(r.SharedWidth, r.SharedExperts*e.Inner)
	groups := nn.Groups{Count: r.Groups, Used: r.GroupsUsed, Best: 2}
	switch r.Choice {
	case "greedy":
		return e, nil
	case "group_limited_greedy":
		groups.Best = 1
	case "noaux_tc", "":
	default:
		return e, fmt.Errorf("topk_method is %.40q, which is not supported: use a model with greedy, group_limited_greedy or noaux_tc", r.Choice)
	}
	if groups.Count <= 1 || groups.Used == groups.Count {
		return e, nil
	}
	if size := e.Count / groups.Count; e.Count%groups.Count != 0 || size < groups.Best || groups.Used > groups.Count || size*groups.Used < e.Used {
		return e, fmt.Errorf("a token cannot use %d of %d experts from %d of %d equal groups: download or convert the model again", e.Used, e.Count, groups.Used, groups.Count)
	}
	e.Groups = groups
	return e, nil
}

// routingNames is expertNames with the router's bias and the shared experts.
var routingNames = expertNames.With(modelfile.Names{
	"layers.#.mlp.gate.e_score_correction_bias": "blk.#.exp_probs_b.bias",
	"layers.#.mlp.e_score_correction_bias":      "blk.#.exp_probs_b.bias",
	"layers.#.mlp.shared_experts.gate_proj":     "blk.#.ffn_gate_shexp",
	"layers.#.mlp.shared_experts.up_proj":       "blk.#.ffn_up_shexp",
	"layers.#.mlp.shared_experts.down_proj":     "blk.#.ffn_down_shexp",
})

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
