package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/weft/weft/internal/gguf"
	"github.com/weft/weft/internal/llm/tokenizer"
	"github.com/weft/weft/internal/quant"
)

func openGGUF(path string) (*Model, error) {
	f, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	m := &Model{
		Path:      path,
		Sampling:  ggufSampling(f.Metadata),
		Tensors:   make(map[string]Tensor, len(f.Tensors)),
		tokenizer: func() (*tokenizer.Tokenizer, error) { return tokenizer.FromGGUF(f.Metadata) },
		files:     f,
	}
	for _, t := range f.Tensors {
		m.Tensors[t.Name] = t
	}
	if err := m.readGGUFConfig(f.Metadata); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	return m, nil
}

// archKeys reads the keys under an architecture's prefix, giving zero for absent ones.
type archKeys struct {
	meta   *gguf.Metadata
	prefix string
}

func (k archKeys) int(key string) int64 {
	n, _ := k.meta.Int(k.prefix + key)
	return n
}

func (k archKeys) float(key string) float32 {
	f, _ := k.meta.Float(k.prefix + key)
	return float32(f)
}

func (m *Model) readGGUFConfig(meta *gguf.Metadata) error {
	arch, _ := meta.String("general.architecture")
	family, known := families[arch]
	if !known {
		return unknownArchitecture(arch)
	}
	keys := archKeys{meta, arch + "."}
	if keys.float("final_logit_softcapping") != 0 || keys.float("attn_logit_softcapping") != 0 {
		return errSoftCap
	}
	embedding := m.Tensors[tokenEmbedding]
	if len(embedding.Shape) != 2 {
		return fmt.Errorf("there is no matrix %q, so this is a vocabulary or an adapter: give a whole model", tokenEmbedding)
	}
	c := Config{
		Arch:        arch,
		Layers:      keys.int("block_count"),
		Width:       keys.int("embedding_length"),
		FeedForward: cmp.Or(keys.int("expert_feed_forward_length"), keys.int("feed_forward_length")),
		Experts:     keys.int("expert_count"),
		ExpertsUsed: keys.int("expert_used_count"),
		Heads:       keys.int("attention.head_count"),
		Vocab:       embedding.Shape[1],
		Context:     keys.int("context_length"),
		NormEpsilon: cmp.Or(keys.float("attention.layer_norm_rms_epsilon"), keys.float("attention.layer_norm_epsilon")),
	}
	c.KVHeads = cmp.Or(keys.int("attention.head_count_kv"), c.Heads)
	c.HeadDim = cmp.Or(keys.int("attention.key_length"), c.Width/max(c.Heads, 1))
	c.Rope = Rope{
		Dims:        cmp.Or(keys.int("rope.dimension_count"), c.HeadDim),
		Base:        cmp.Or(keys.float("rope.freq_base"), defaultRopeBase),
		Interleaved: family.ggufInterleavesRope,
	}
	if arch == "gemma3" {
		c.WindowRopeBase = cmp.Or(keys.float("rope.freq_base_swa"), defaultRopeBase)
		c.ScoreScale = gemmaScoreScale(c)
	}
	err := c.check()
	if err == nil && family.embeds {
		c.Pooling, err = ggufPooling(keys)
	}
	if err != nil {
		return err
	}
	c.Windows = ggufWindows(c, keys)
	m.Config = c
	return m.scaleGGUFRope(keys)
}

// gemmaScoreScale knows the 27B model by its depth, since no key holds its scale.
func gemmaScoreScale(c Config) float32 {
	if c.Layers != 62 {
		return 0
	}
	return float32(math.Sqrt(float64(c.Heads) / float64(c.Width)))
}

func ggufWindows(c Config, keys archKeys) []int64 {
	window := keys.int("attention.sliding_window")
	if c.Arch == "gemma3" {
		return c.windowsExceptEvery(cmp.Or(keys.int("attention.sliding_window_pattern"), gemmaWindowPeriod), window)
	}
	return c.windowsFrom(0, window)
}

// takeDivisors moves a rope's scaling factors out of the tensors. It gives nil if there are none.
func (m *Model) takeDivisors(name string) ([]float32, error) {
	t, ok := m.Tensors[name]
	if !ok {
		return nil, nil
	}
	delete(m.Tensors, name)
	if pairs := m.Config.Rope.Dims / 2; t.Len() != pairs {
		return nil, fmt.Errorf("tensor %q has %d values, not %d", name, t.Len(), pairs)
	}
	raw, divisors := make([]byte, t.Bytes()), make([]float32, t.Len())
	if err := readFull(t.Source, raw, 0); err != nil {
		return nil, err
	}
	quant.Decode(t.Type, divisors, raw)
	return divisors, m.Config.Rope.checkDivisors(divisors)
}

func (m *Model) scaleGGUFRope(keys archKeys) error {
	number := func(key string) float64 { return float64(keys.float("rope.scaling." + key)) }
	s := scaling{
		Factor:          cmp.Or(number("factor"), float64(keys.float("rope.scale_linear"))),
		OriginalContext: number("original_context_length"),
		Gain:            cmp.Or(number("attn_factor"), 1),
		FastTurns:       number("yarn_beta_fast"),
		SlowTurns:       number("yarn_beta_slow"),
	}
	s.Kind, _ = keys.meta.String(keys.prefix + "rope.scaling.type")
	var errs [3]error
	m.Config.Rope.Divisors, errs[0] = m.takeDivisors("rope_freqs.weight")
	s.Short, errs[1] = m.takeDivisors("rope_factors_short.weight")
	s.Long, errs[2] = m.takeDivisors("rope_factors_long.weight")
	switch err := errors.Join(errs[:]...); {
	case err != nil:
		return err
	case number("yarn_log_multiplier") != 0:
		return errRopeVariant
	case s.Short != nil || s.Long != nil:
		s.Kind = "longrope"
	case s.Kind == "yarn":
		s.Gain *= yarnGain(s.Factor)
	case s.Kind == "" || s.Kind == "linear":
		if s.Kind = "linear"; s.Factor == 0 {
			return nil
		}
	}
	return m.Config.scale(s)
}

func ggufSampling(meta *gguf.Metadata) Sampling {
	number := func(key string) *float64 {
		if f, ok := meta.Float("general.sampling." + key); ok {
			return &f
		}
		return nil
	}
	s := Sampling{Temperature: number("temp"), TopP: number("top_p"), MinP: number("min_p")}
	if k, ok := meta.Int("general.sampling.top_k"); ok {
		s.TopK = new(int(max(k, 0)))
	}
	return s
}
