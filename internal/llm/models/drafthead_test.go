package models_test

import (
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/nn"
)

const (
	qwenHeadConfig = `{"model_type":"qwen3_5_text","num_hidden_layers":1,"mtp_num_hidden_layers":1,"hidden_size":64,"intermediate_size":96,"vocab_size":512,
		"max_position_embeddings":128,"num_attention_heads":2,"num_key_value_heads":2,"head_dim":32,"layer_types":["full_attention"],"tie_word_embeddings":true}`
	glmHeadConfig = `{"model_type":"glm4_moe","num_hidden_layers":1,"num_nextn_predict_layers":1,"hidden_size":64,"intermediate_size":96,"vocab_size":512,
		"max_position_embeddings":128,"num_attention_heads":2,"num_key_value_heads":2,"head_dim":32,"first_k_dense_replace":1,
		"n_routed_experts":2,"num_experts_per_tok":1,"moe_intermediate_size":32,"n_shared_experts":1,"tie_word_embeddings":true}`
)

func (c *checkpoint) feedForward(module string, inner int64) {
	c.add("F32", module+".gate_proj.weight", inner, 64)
	c.add("F32", module+".up_proj.weight", inner, 64)
	c.add("F32", module+".down_proj.weight", 64, inner)
}

func (c *checkpoint) attention(layer string, queries int64) {
	for module, rows := range map[string]int64{"q_proj": queries, "k_proj": 64, "v_proj": 64, "o_proj": 64} {
		c.add("F32", layer+"self_attn."+module+".weight", rows, 64)
	}
	for norm, size := range map[string]int64{"input_layernorm": 64, "post_attention_layernorm": 64, "self_attn.q_norm": 32, "self_attn.k_norm": 32} {
		c.add("F32", layer+norm+".weight", size)
	}
}

func (c *checkpoint) ends() {
	c.add("F32", "model.embed_tokens.weight", 512, 64)
	c.add("F32", "model.norm.weight", 64)
}

func qwenTrunk(c *checkpoint) {
	c.ends()
	c.attention("model.layers.0.", 128)
	c.feedForward("model.layers.0.mlp", 96)
}

func qwenWithHead(c *checkpoint) {
	qwenTrunk(c)
	c.attention("mtp.layers.0.", 128)
	c.feedForward("mtp.layers.0.mlp", 96)
	c.add("F32", "mtp.fc.weight", 64, 128)
	for _, norm := range []string{"norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"} {
		c.add("F32", "mtp."+norm+".weight", 64)
	}
}

func glmWithHead(c *checkpoint) {
	const head = "model.layers.1."
	c.ends()
	c.attention("model.layers.0.", 64)
	c.feedForward("model.layers.0.mlp", 96)
	c.attention(head, 64)
	c.feedForward(head+"mlp.shared_experts", 32)
	for expert := range 2 {
		c.feedForward(fmt.Sprint(head, "mlp.experts.", expert), 32)
	}
	c.add("F32", head+"mlp.gate.weight", 2, 64)
	c.add("F32", head+"eh_proj.weight", 64, 128)
	c.add("F32", head+"embed_tokens.weight", 512, 64)
	c.add("F32", head+"shared_head.head.weight", 512, 64)
	for _, norm := range []string{"enorm", "hnorm", "shared_head.norm"} {
		c.add("F32", head+norm+".weight", 64)
	}
}

func TestAFoldersDraftHeadIsReadIfItIsWholeAndElseLeftOut(t *testing.T) {
	for name, c := range map[string]struct {
		config  string
		tensors func(*checkpoint)
		head    bool
		gain    float32 // of a norm that is stored as zeros
	}{
		"Qwen's":             {qwenHeadConfig, qwenWithHead, true, 1},
		"GLM's":              {glmHeadConfig, glmWithHead, true, 0},
		"one that is absent": {qwenHeadConfig, qwenTrunk, false, 0},
		"one that is broken": {qwenHeadConfig, func(c *checkpoint) { qwenTrunk(c); c.add("F32", "mtp.fc.weight", 3, 5) }, false, 0},
	} {
		m := open(t, hollowFolder(t, c.config, c.tensors), graph.F32)
		network, err := m.Build(nn.Limits{DraftHead: true})
		check(t, err)
		if network.Limits.DraftHead != c.head {
			t.Fatalf("%s: it has a head: %t", name, network.Limits.DraftHead)
		}
		for _, norm := range []string{"nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm", "attn_norm"} {
			if n := network.Graph.Lookup("blk.1." + norm + ".weight"); c.head {
				stored, err := io.ReadAll(io.NewSectionReader(n.Source(), 0, n.MaxBytes()))
				if check(t, err); !slices.Equal(stored, graph.Floats(slices.Repeat([]float32{c.gain}, 64)).Bytes) {
					t.Errorf("%s: the gains of %s are not %v", name, norm, c.gain)
				}
			}
		}
	}
}
