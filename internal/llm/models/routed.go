package models

import (
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// routedLayers is the feed-forward layers of DeepSeek and of those that follow it: a few
// dense ones, and then experts.
type routedLayers struct {
	expertSettings
	routingSettings
	FeedForward int64                      `gguf:"feed_forward_length" hf:"intermediate_size" range:"0,4194304"`
	DenseLayers int                        `gguf:"leading_dense_block_count" hf:"first_k_dense_replace"`
	LayerKinds  modelfile.PerLayer[string] `hf:"mlp_layer_types"`
	_           modelfile.Only             `hf:"moe_layer_freq" only:"1"`
	_           modelfile.Only             `gguf:"moe_every_n_layers" only:"0,1"`
	_           modelfile.Only             `hf:"hidden_act" only:"silu,swish"`

	mixture nn.Experts
}

// routedHarmless is the settings for training them, and for other programs.
const routedHarmless = `aux_loss_alpha|seq_aux|ep_size|router_jitter_noise`

func (r *routedLayers) prepareExperts(f *modelfile.File, layers int64) (err error) {
	for _, kind := range r.LayerKinds.Each {
		if kind != "dense" && kind != "sparse" {
			return fmt.Errorf("mlp_layer_types has %.40q, which is not supported in this family: use a model with dense or sparse layers", kind)
		}
	}
	if r.Experts == 0 {
		return nil
	}
	if r.mixture, err = r.experts(f, layers, r.FeedForward); err != nil {
		return err
	}
	r.mixture, err = r.route(r.mixture)
	return err
}

func (r *routedLayers) feedForward(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	dense := l.Index < r.DenseLayers
	if l.Index < len(r.LayerKinds.Each) { // which may leave out a draft head
		dense = r.LayerKinds.At(l.Index) == "dense"
	}
	if dense || r.Experts == 0 {
		return l.FeedForward("", x, r.FeedForward, nn.SwiGLU)
	}
	return l.Experts(r.mixture, x)
}

// routerBias is the Shape.Optional of a model whose router has a bias.
const routerBias = `exp_probs_b\.bias`

// routedKeys gives a shape normalised sigmoid routing, with one shared expert.
func routedKeys(k Keys, denseLayers, expertWidth int64, scale float32) {
	k.Int("leading_dense_block_count", denseLayers)
	k.Int("expert_feed_forward_length", expertWidth)
	k.Int("expert_shared_count", 1)
	k.Int("expert_gating_func", 2)
	k.Bool("expert_weights_norm", true)
	k.Float("expert_weights_scale", scale)
}
