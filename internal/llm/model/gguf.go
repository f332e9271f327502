package model

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/weft/weft/internal/gguf"
	"github.com/weft/weft/internal/llm/tokenizer"
	"github.com/weft/weft/internal/quant"
)

const defaultRopeBase = 10000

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
	if keys.int("expert_count") > 0 {
		return errors.New("mixtures of experts are not supported: use a dense model")
	}
	embedding := m.Tensors[tokenEmbedding]
	if len(embedding.Shape) != 2 {
		return fmt.Errorf("there is no matrix %q, so this is a vocabulary or an adapter: give a whole model", tokenEmbedding)
	}
	c := Config{
		Arch:        arch,
		Layers:      keys.int("block_count"),
		Width:       keys.int("embedding_length"),
		FeedForward: keys.int("feed_forward_length"),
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
	if err := c.check(); err != nil {
		return err
	}
	c.Windows = c.windowsFrom(0, keys.int("attention.sliding_window"))
	m.Config = c
	return errors.Join(m.takeRopeDivisors(), scaleGGUFRope(&m.Config.Rope, keys))
}

// takeRopeDivisors moves Llama 3's scaling from the tensors to the configuration.
func (m *Model) takeRopeDivisors() error {
	t, ok := m.Tensors["rope_freqs.weight"]
	if !ok {
		return nil
	}
	delete(m.Tensors, t.Name)
	if pairs := m.Config.Rope.Dims / 2; t.Len() != pairs {
		return fmt.Errorf("tensor %q has %d values, not %d", t.Name, t.Len(), pairs)
	}
	raw, divisors := make([]byte, t.Bytes()), make([]float32, t.Len())
	if err := readFull(t.Source, raw, 0); err != nil {
		return err
	}
	quant.Decode(t.Type, divisors, raw)
	return m.Config.Rope.stretch(func(pair int) float64 { return float64(divisors[pair]) })
}

func scaleGGUFRope(rope *Rope, keys archKeys) error {
	factor := cmp.Or(keys.float("rope.scaling.factor"), keys.float("rope.scale_linear"))
	switch kind, _ := keys.meta.String(keys.prefix + "rope.scaling.type"); {
	case kind != "" && kind != "none" && kind != "linear":
		return unsupportedScaling(kind)
	case kind == "none" || factor == 0:
		return nil
	}
	return rope.stretch(func(int) float64 { return float64(factor) })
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
