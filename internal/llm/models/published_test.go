package models_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/safetensors"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/split"
)

// checkpoint is the header of a safetensors file, with shapes outermost first.
type checkpoint struct {
	entries map[string]safetensors.Entry
	size    int64
}

func (c *checkpoint) add(dtype, name string, shape ...int64) {
	end := c.size + (modelfile.Tensor{Shape: shape}).Len()*max(1, map[string]int64{"BF16": 2, "F32": 4, "I64": 8}[dtype])
	c.entries[name], c.size = safetensors.Entry{DType: dtype, Shape: shape, Range: [2]int64{c.size, end}}, end
}

// fp8 adds a matrix with a scale for each block of 128×128, named as DeepSeek V3 or V4 names it.
func (c *checkpoint) fp8(scaleType, module string, rows, columns int64) {
	c.add("F8_E4M3", module+".weight", rows, columns)
	c.add(scaleType, module+map[string]string{"F32": ".weight_scale_inv", "F8_E8M0": ".scale"}[scaleType], (rows+127)/128, (columns+127)/128)
}

// hollowFolder writes a folder whose weights are a hole in their file.
func hollowFolder(t *testing.T, config string, fill func(c *checkpoint)) string {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("the model's file would not be sparse")
	}
	c := &checkpoint{entries: map[string]safetensors.Entry{}}
	fill(c)
	header, err := json.Marshal(c.entries)
	check(t, err)
	dir := t.TempDir()
	path := filepath.Join(dir, "model.safetensors")
	check(t, os.WriteFile(path, append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), 0o600))
	check(t, os.Truncate(path, 8+int64(len(header))+c.size))
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600))
	return dir
}

// The settings of GLM-5.2 in FP8 and of DeepSeek V4 Flash, cut to four layers.
const (
	glm52Config = `{"model_type":"glm_moe_dsa","architectures":["GlmMoeDsaForCausalLM"],"num_hidden_layers":4,"num_nextn_predict_layers":1,
		"hidden_size":6144,"intermediate_size":12288,"vocab_size":154880,"max_position_embeddings":1048576,"rms_norm_eps":1e-5,"hidden_act":"silu",
		"num_attention_heads":64,"num_key_value_heads":64,"head_dim":192,"q_lora_rank":2048,"kv_lora_rank":512,"attention_bias":false,
		"qk_head_dim":256,"qk_nope_head_dim":192,"qk_rope_head_dim":64,"v_head_dim":256,
		"rope_interleave":true,"rope_parameters":{"rope_theta":8000000,"rope_type":"default"},
		"index_n_heads":32,"index_head_dim":128,"index_topk":2048,"indexer_rope_interleave":true,"index_share_for_mtp_iteration":true,
		"indexer_types":["full","full","full","shared"],"index_topk_pattern":null,"index_topk_freq":4,"index_skip_topk_offset":3,
		"first_k_dense_replace":3,"mlp_layer_types":["dense","dense","dense","sparse"],"moe_layer_freq":1,"moe_intermediate_size":2048,
		"n_routed_experts":256,"n_shared_experts":1,"num_experts_per_tok":8,"n_group":1,"topk_group":1,"norm_topk_prob":true,"ep_size":1,
		"routed_scaling_factor":2.5,"scoring_func":"sigmoid","topk_method":"noaux_tc","moe_router_dtype":"float32","tie_word_embeddings":false,
		"quantization_config":{"quant_method":"fp8","fmt":"e4m3","activation_scheme":"dynamic","weight_block_size":[128,128]}}`
	deepseek4Config = `{"model_type":"deepseek_v4","architectures":["DeepseekV4ForCausalLM"],"num_hidden_layers":4,"num_nextn_predict_layers":1,
		"hidden_size":4096,"vocab_size":129280,"max_position_embeddings":1048576,"rms_norm_eps":1e-6,"hidden_act":"silu","tie_word_embeddings":false,
		"num_attention_heads":64,"num_key_value_heads":1,"head_dim":512,"qk_rope_head_dim":64,"q_lora_rank":1024,"o_groups":8,"o_lora_rank":1024,
		"sliding_window":128,"compress_ratios":[0,0,4,128,0],"index_n_heads":64,"index_head_dim":128,"index_topk":512,"attention_bias":false,
		"rope_theta":10000,"compress_rope_theta":160000,
		"rope_scaling":{"type":"yarn","factor":16,"original_max_position_embeddings":65536,"beta_fast":32,"beta_slow":1},
		"hc_mult":4,"hc_eps":1e-6,"hc_sinkhorn_iters":20,"num_hash_layers":3,"swiglu_limit":10.0,"expert_dtype":"fp4","moe_intermediate_size":2048,
		"n_routed_experts":256,"n_shared_experts":1,"num_experts_per_tok":6,"norm_topk_prob":true,"routed_scaling_factor":1.5,
		"scoring_func":"sqrtsoftplus","topk_method":"noaux_tc",
		"dspark_block_size":5,"dspark_noise_token_id":128799,"dspark_target_layer_ids":[1,2,3],"dspark_markov_rank":256,
		"quantization_config":{"quant_method":"fp8","fmt":"e4m3","scale_fmt":"ue8m0","activation_scheme":"dynamic","weight_block_size":[128,128]}}`
)

func glm52Tensors(c *checkpoint) {
	const width = 6144
	feedForward := func(module string, inner int64) {
		c.fp8("F32", module+".gate_proj", inner, width)
		c.fp8("F32", module+".up_proj", inner, width)
		c.fp8("F32", module+".down_proj", width, inner)
	}
	c.add("BF16", "model.embed_tokens.weight", 154880, width)
	c.add("BF16", "lm_head.weight", 154880, width)
	c.add("BF16", "model.norm.weight", width)
	c.add("BF16", "model.layers.4.eh_proj.weight", width, 2*width)
	for i := range 4 {
		layer := fmt.Sprintf("model.layers.%d.", i)
		attention := layer + "self_attn."
		for norm, size := range map[string]int64{
			"input_layernorm": width, "post_attention_layernorm": width, "self_attn.q_a_layernorm": 2048, "self_attn.kv_a_layernorm": 512,
		} {
			c.add("BF16", layer+norm+".weight", size)
		}
		c.fp8("F32", attention+"q_a_proj", 2048, width)
		c.fp8("F32", attention+"q_b_proj", 64*256, 2048)
		c.fp8("F32", attention+"kv_a_proj_with_mqa", 576, width)
		c.fp8("F32", attention+"kv_b_proj", 64*448, 512)
		c.fp8("F32", attention+"o_proj", width, 64*256)
		if i < 3 {
			c.fp8("F32", attention+"indexer.wq_b", 32*128, 2048)
			c.fp8("F32", attention+"indexer.wk", 128, width)
			c.add("BF16", attention+"indexer.k_norm.weight", 128)
			c.add("BF16", attention+"indexer.k_norm.bias", 128)
			c.add("BF16", attention+"indexer.weights_proj.weight", 32, width)
			feedForward(layer+"mlp", 12288)
			continue
		}
		c.add("BF16", layer+"mlp.gate.weight", 256, width)
		c.add("F32", layer+"mlp.gate.e_score_correction_bias", 256)
		feedForward(layer+"mlp.shared_experts", 2048)
		for expert := range 256 {
			feedForward(fmt.Sprint(layer, "mlp.experts.", expert), 2048)
		}
	}
}

func deepseek4Tensors(c *checkpoint) {
	const width = 4096
	mixing := func(name string, count, parts int64) {
		c.add("F32", name+"_fn", count, 4*width)
		c.add("F32", name+"_base", count)
		c.add("F32", name+"_scale", parts)
	}
	compressor := func(module string, ratio, size, blocks int64) {
		c.add("F32", module+".ape", ratio, blocks*size)
		c.add("BF16", module+".wkv.weight", blocks*size, width)
		c.add("BF16", module+".wgate.weight", blocks*size, width)
		c.add("BF16", module+".norm.weight", size)
	}
	c.add("BF16", "embed.weight", 129280, width)
	c.add("BF16", "head.weight", 129280, width)
	c.add("BF16", "norm.weight", width)
	c.fp8("F8_E8M0", "mtp.0.e_proj", width, width)
	mixing("hc_head", 4, 1)
	for i := range 4 {
		layer := fmt.Sprintf("layers.%d.", i)
		for norm, size := range map[string]int64{"attn_norm": width, "ffn_norm": width, "attn.q_norm": 1024, "attn.kv_norm": 512} {
			c.add("BF16", layer+norm+".weight", size)
		}
		for module, shape := range map[string][2]int64{
			"wq_a": {1024, width}, "wq_b": {64 * 512, 1024}, "wkv": {512, width}, "wo_a": {8 * 1024, 8 * 512}, "wo_b": {width, 8 * 1024},
		} {
			c.fp8("F8_E8M0", layer+"attn."+module, shape[0], shape[1])
		}
		c.add("F32", layer+"attn.attn_sink", 64)
		mixing(layer+"hc_attn", 24, 3)
		mixing(layer+"hc_ffn", 24, 3)
		c.add("BF16", layer+"ffn.gate.weight", 256, width)
		if i < 3 {
			c.add("I64", layer+"ffn.gate.tid2eid", 129280, 6)
		}
		for module, shape := range map[string][2]int64{"w1": {2048, width}, "w2": {width, 2048}, "w3": {2048, width}} {
			c.fp8("F8_E8M0", layer+"ffn.shared_experts."+module, shape[0], shape[1])
			for expert := range 256 {
				name := fmt.Sprint(layer, "ffn.experts.", expert, ".", module)
				c.add("I8", name+".weight", shape[0], shape[1]/2)
				c.add("F8_E8M0", name+".scale", shape[0], shape[1]/32)
			}
		}
	}
	compressor("layers.2.attn.compressor", 4, 512, 2)
	compressor("layers.2.attn.indexer.compressor", 4, 128, 2)
	c.fp8("F8_E8M0", "layers.2.attn.indexer.wq_b", 64*128, 1024)
	c.add("BF16", "layers.2.attn.indexer.weights_proj.weight", 64, width)
	compressor("layers.3.attn.compressor", 128, 512, 1)
	c.add("F32", "layers.3.ffn.gate.bias", 256)
}

func TestSparseFoldersWithThePublishedShapesAndTypesArePlannedAtFullContext(t *testing.T) {
	for experts, dir := range map[graph.Type]string{
		graph.F8_E4M3: hollowFolder(t, glm52Config, glm52Tensors), graph.MXFP4: hollowFolder(t, deepseek4Config, deepseek4Tensors),
	} {
		m := open(t, dir, graph.F32)
		if unknown := m.UnknownSettings(); len(unknown) > 0 {
			t.Errorf("%s does not know the settings %s", m.Arch, strings.Join(unknown, ", "))
		}
		g := build(t, m, 1<<20)
		if got := g.Lookup("blk.3.ffn_up_exps.weight").Type(); got != experts {
			t.Errorf("%s holds its experts as %s, want %s", m.Arch, got, experts)
		}
		for _, way := range []split.Parallel{split.Layers, split.Tensor} {
			plan, err := split.New(g, eightWorkers(16)[:3], split.Options{Parallel: way})
			check(t, err)
			if plan.Parallel != way || len(plan.Gathers) > 0 {
				t.Errorf("%s by %s is planned by %s, and gathers for %v", m.Arch, way, plan.Parallel, plan.Gathers)
			}
		}
	}
}
