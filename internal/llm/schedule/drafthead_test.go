package schedule

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

var familiesWithHeads = []string{"qwen35", "qwen35moe", "glm4moe", "deepseek2", "deepseek32"}

func withHead(name string) synth.Spec {
	spec := synth.Tiny(name)
	spec.DraftHead, spec.Optional = true, spec.Optional+`|indexer\.proj\.weight`
	return spec
}

type floatSource struct{ *bytes.Reader }

func (floatSource) Origin() graph.Origin { return graph.Origin{} }

// fill gives a tensor of a model the value of each column in each row.
func fill(m *models.Model, name string, value func(column, row int) float32) {
	t := m.Tensors[name]
	values := make([]float32, t.Len())
	for i := range values {
		values[i] = value(i%int(t.Shape[0]), i/int(t.Shape[0]))
	}
	t.Source = floatSource{bytes.NewReader(graph.Floats(values).Bytes)}
	m.Tensors[name] = t
}

func constant(x float32) func(int, int) float32 { return func(int, int) float32 { return x } }

// passing makes the head of a model of one layer take one half of its input as it is.
func passing(m *models.Model, half int) {
	fill(m, "blk.1.nextn.enorm.weight", constant(1))
	fill(m, "blk.1.nextn.hnorm.weight", constant(1))
	fill(m, "blk.1.nextn.eh_proj.weight", func(column, row int) float32 {
		return map[bool]float32{true: 1}[column == row+half*int(m.Config.Width)]
	})
}

// headDrafts answers a prompt, in several parts, and returns each draft token of the head with the text before it.
func headDrafts(t *testing.T, name string, edit func(*models.Model)) (r *rig, texts [][]int32, drafts []int32) {
	spec := withHead(name)
	spec.Layers = 1
	spec.Shape = spec.With(func(_ models.Shape, k models.Keys) { // so that the head is like the layer, at any position
		k.Int("leading_dense_block_count", 0)
		k.Int("full_attention_interval", 1)
		k.Float("attention.temperature_scale", 0)
	})
	r = newRig(t, spec, nn.Limits{Context: 128, Batch: 7, Drafts: 1, DraftHead: true}, edit)
	d := r.harness(1)
	s := d.submit(Request{Prompt: prompt(30), MaxTokens: 30, IgnoreEnd: true})
	for d.tick() {
		if s.draft.headAcceptance = (acceptance{}); s.draft.headFirst && !s.ended {
			texts, drafts = append(texts, slices.Clone(s.tokens)), append(drafts, s.draft.ready[0])
		}
	}
	if len(drafts) < 10 {
		t.Fatalf("%s: the head made %d drafts", name, len(drafts))
	}
	return r, texts, drafts
}

// A head that copies the model's one layer, and sees only the next tokens, is the model on a text without its first.
func TestADraftHeadReadsTheNextTokenOfEveryPosition(t *testing.T) {
	for _, name := range familiesWithHeads {
		r, texts, drafts := headDrafts(t, name, func(m *models.Model) {
			rng := rand.New(rand.NewPCG(1, 0))
			fill(m, "token_embd.weight", func(int, int) float32 { return float32(rng.IntN(2)*2 - 1) }) // which a norm leaves alone
			for from, tensor := range maps.Clone(m.Tensors) {
				to := strings.NewReplacer("blk.0.", "blk.1.", "output_norm", "blk.1.nextn.shared_head_norm").Replace(from)
				if tensor.Name = to; to != from {
					m.Tensors[to] = tensor
				}
			}
			passing(m, 0)
		})
		wrong := 0
		for i, text := range texts {
			if r.alone(Request{Prompt: text[1:], MaxTokens: 1})[0].ID != drafts[i] {
				wrong++
			}
		}
		if wrong > 2 { // its positions are others, so it rounds otherwise
			t.Errorf("%s: %d of %d drafts are not the model's predictions", name, wrong, len(drafts))
		}
	}
}

// A head that adds nothing to the hidden state predicts what the model just did.
func TestADraftHeadReadsTheHiddenState(t *testing.T) {
	for _, name := range familiesWithHeads {
		_, texts, drafts := headDrafts(t, name, func(m *models.Model) {
			for tensor := range m.Tensors {
				if strings.HasPrefix(tensor, "blk.1.attn_output") || strings.HasPrefix(tensor, "blk.1.ffn_down") {
					fill(m, tensor, constant(0))
				}
			}
			fill(m, "blk.1.nextn.shared_head_norm.weight", constant(1))
			passing(m, 1)
		})
		for i, text := range texts {
			if last := text[len(text)-1]; drafts[i] != last {
				t.Errorf("%s drafted %d after %d", name, drafts[i], last)
			}
		}
	}
}

func TestADraftHeadChangesNoToken(t *testing.T) {
	for seed, name := range familiesWithHeads {
		spec := withHead(name)
		crowd(t, spec, newRig(t, spec, nn.Limits{Context: 320, Steer: true}), uint64(1+3*seed), 6)
	}
}

func TestADraftHeadThatIsWrongIsSeldomAsked(t *testing.T) {
	d := newRig(t, withHead("glm4moe"), nn.Limits{Drafts: 1, DraftHead: true}).harness(1)
	s := d.answer(Request{Prompt: prompt(9), MaxTokens: 100, IgnoreEnd: true})
	if runs := len(slices.DeleteFunc(d.history, func(r *run) bool { return r.steps[0].fromHead == nil })); runs == 0 || runs > 40 {
		t.Errorf("a head of random weights was asked in %d runs, with %+v", runs, s.result)
	}
}

// The head and the model both say one token, for ever.
func TestADraftHeadThatIsRightHalvesTheRuns(t *testing.T) {
	r := newRig(t, withHead("qwen35"), nn.Limits{Drafts: 1, DraftHead: true}, func(m *models.Model) { fill(m, "output.weight", constant(0)) })
	s := r.harness(1).answer(Request{Prompt: prompt(9), MaxTokens: 40, IgnoreEnd: true})
	if r.runs > 23 || s.draft.headAcceptance.chance() < 0.9 {
		t.Errorf("it took %d runs, and the head's record is %+v", r.runs, s.draft.headAcceptance)
	}
}
