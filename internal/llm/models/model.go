package models

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Options change how a model is opened.
type Options struct {
	// Quantize is Q8_0 or Q4_0 to convert an unquantised model's matrices as
	// they are read. The zero value leaves them as they are.
	Quantize graph.Type
	// Projector is an mmproj file, in place of the model's own image encoder or the file beside it.
	Projector string
	// ImageTokens, if not 0, is the most that an image takes, in a model that can choose.
	ImageTokens int
}

// CheckQuantize reports whether a model can be quantised to t as it loads.
func CheckQuantize(t graph.Type) error {
	if t != graph.Q8_0 && t != graph.Q4_0 {
		return fmt.Errorf("cannot quantize to %s at load: use q8_0 or q4_0, or a GGUF file of that type", t)
	}
	return nil
}

// Model is an open model. Its tensors can be read until Close.
type Model struct {
	*modelfile.File
	Arch   string // as GGUF names it
	Config nn.Config

	family       family
	architecture architecture
	options      Options
}

// Open opens a GGUF file (any one of its shards) or a Hugging Face folder. It reads
// only headers, and refuses whatever weft cannot compute as the model's files describe it.
func Open(path string, opts Options) (*Model, error) {
	if opts.Quantize != graph.F32 {
		if err := CheckQuantize(opts.Quantize); err != nil {
			return nil, err
		}
	}
	m, withHead, err := open(path, opts, true)
	if err != nil && withHead { // many files announce a head that they lack
		m, _, err = open(path, opts, false)
	}
	return m, err
}

// open also reports whether it tried to read a draft head.
func open(path string, opts Options, wantHead bool) (m *Model, withHead bool, err error) {
	f, err := modelfile.Open(path)
	if err != nil {
		return nil, false, err
	}
	if m, err = configure(f, wantHead); err == nil {
		m.options = opts
		err = m.convertTensors(opts.Quantize)
	}
	if withHead = m != nil && m.architecture.shared().DraftHead; err != nil {
		return nil, withHead, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	return m, withHead, nil
}

// configure reads a file as its family. With an error, the model is as far as it got, or nil.
func configure(f *modelfile.File, wantHead bool) (*Model, error) {
	unwrap(f)
	family, err := familyOf(f)
	if err != nil {
		return nil, err
	}
	m := &Model{File: f, Arch: family.arch, family: family, architecture: family.settings(f)}
	c := m.architecture.shared()
	for other, key := range family.aliases {
		f.Settings.Alias(other, key)
	}
	if err := f.Settings.Decode(m.architecture); err != nil {
		return nil, err
	}
	if !f.IsFolder {
		c.Layers -= c.DraftLayers // a GGUF counts them in
	}
	if f.IsFolder && f.Stores("mtp.fc.") { // Qwen3-Next does not announce its own
		c.DraftLayers = max(c.DraftLayers, 1)
	}
	c.DraftHead = wantHead && family.drafts && c.DraftLayers > 0
	if err := f.Adopt(family.names.With(draftHeadNames), family.adopter(c)); err != nil {
		return m, err
	}
	if err := c.readEmbedder(f); err != nil {
		return m, err
	}
	if err := c.complete(f); err != nil {
		return m, err
	}
	if err := m.architecture.prepare(f); err != nil {
		return m, err
	}
	m.Config = c.Config
	return m, nil
}

// whole matches the texts that are all of one pattern or the other.
func whole(a, b string) *regexp.Regexp { return regexp.MustCompile("^(" + a + "|" + b + ")$") }

const (
	embedding = "token_embd.weight"
	head      = "output.weight"
)

// complete settles what the tensors say of the settings, and the reverse.
func (c *common) complete(f *modelfile.File) error {
	if shape := f.Tensors[embedding].Shape; len(shape) == 2 {
		c.Vocab = shape[1]
	}
	if c.Causal != nil {
		c.Bidirectional = !*c.Causal
	}
	_, hasHead := f.Tensors[head]
	switch {
	case c.Layers < 1:
		return errors.New("there are only draft layers, so this is a draft head: give the whole model")
	case slices.ContainsFunc(c.ScaleBlock, func(n int64) bool { return n&(n-1) != 0 }): // blocks are told from the scales' shapes
		return fmt.Errorf("weight_block_size is %v, and only powers of two are supported: use a GGUF file", c.ScaleBlock)
	case c.Vocab == 0:
		return fmt.Errorf("there is no matrix %q, so this is a vocabulary or an adapter: give a whole model", embedding)
	case c.Pooling == modelfile.FirstPooling && !c.Bidirectional:
		return errors.New("it pools by its first token, which in a causal model sees nothing of the text: use a standard model")
	case c.Embeds():
		delete(f.Tensors, head)
	case c.Bidirectional:
		return errors.New("its attention is not causal and it does not say how it pools, so it can neither predict nor embed: use a standard model")
	case !hasHead && c.Tied != nil && !*c.Tied:
		return errors.New("there is no lm_head.weight, so it cannot predict text: use a causal language model")
	}
	return nil
}

// convertTensors makes a trial pass, which checks each tensor and gives it the type that
// its role asks for. A tensor that the pass does not take is an error: it belongs
// to a variant of the family, which would compute nonsense without it.
func (m *Model) convertTensors(quantize graph.Type) error {
	for _, t := range m.Tensors {
		if quantize != graph.F32 && t.Type.Quantized() {
			return errors.New("the file is quantised already: leave out --quantize")
		}
	}
	c := converter{weights(m.Tensors), quantize, maps.Clone(m.Tensors)}
	if _, err := m.build(c, trialLimits); err != nil {
		return err
	}
	if len(c.unused) > 0 {
		return fmt.Errorf("tensor %.120q has no place in a %s model of %d layers: this variant is not supported",
			slices.Min(slices.Collect(maps.Keys(c.unused))), m.Arch, m.Config.Layers)
	}
	return nil
}

var trialLimits = nn.Limits{Context: 1, DraftHead: true}

func (m *Model) build(w nn.Weights, limits nn.Limits) (*nn.Network, error) {
	return nn.Build(m.Config, w, limits, m.architecture.forward)
}

// Build returns m's graph. Its weights are read from m, which must stay open for as
// long as a program may load them.
func (m *Model) Build(limits nn.Limits) (*nn.Network, error) {
	return m.build(weights(m.Tensors), limits)
}

// TensorName translates the name of a Hugging Face tensor, for m's family.
func (m *Model) TensorName(stored string) (name string, known bool) {
	return m.family.names.Translate(stored)
}

// InterleavedHeads is the head size if the family's GGUF files have the rows of each head
// of attn_q and attn_k in the order of an interleaved rope, and not Hugging Face's. Otherwise it is 0.
func (m *Model) InterleavedHeads() int64 { return m.architecture.shared().interleavedHeads }

// FormatsAgreeOn reports whether a matrix has its values in the same order in a GGUF and in a folder.
func (m *Model) FormatsAgreeOn(name string) bool {
	interleaved := m.InterleavedHeads() != 0 && (strings.HasSuffix(name, ".attn_q.weight") || strings.HasSuffix(name, ".attn_k.weight"))
	return !interleaved && (m.family.reordered == "" || !regexp.MustCompile(m.family.reordered).MatchString(name))
}

// UnknownSettings lists those in m's files that its family neither uses, nor refuses,
// nor knows to be harmless. transformers and llama.cpp pass over such settings too.
func (m *Model) UnknownSettings() []string {
	return slices.DeleteFunc(m.Settings.Unread(), whole(alwaysHarmless, m.family.harmless).MatchString)
}
