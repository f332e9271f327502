package cluster_test

import (
	"context"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
)

// interruption is a constraint that allows any token, and acts after the given number of them.
type interruption struct {
	after int
	act   func()
}

func (*interruption) Allowed() []uint32 { return nil }

func (i *interruption) Accept(int32) error {
	if i.after--; i.after == 0 {
		i.act()
	}
	return nil
}

// interruptedAnswers answers two prompts at once, and calls act after so many tokens of the first answer.
// It returns their tokens with the log-probabilities, and how many tokens it computed again.
func interruptedAnswers(t *testing.T, network *nn.Network, workers []testWorker, prompt []int32, after int, act func()) (answers [2][]sample.Token, replayed int64) {
	t.Helper()
	p := must(join(t, workers...).Compile(t.Context(), network.Graph))
	defer p.Close()
	if parts := len(p.Plan().Parts); parts != len(workers) {
		t.Fatalf("%d of %d workers take part", parts, len(workers))
	}
	engine := schedule.NewEngine(p, network, schedule.Options{})
	defer engine.Close()
	streams := must(engine.Submit(t.Context(),
		schedule.Request{Prompt: prompt, MaxTokens: 16, TopLogProbs: 3, Constraint: &interruption{after, act}},
		schedule.Request{Prompt: someTokens, MaxTokens: 16, TopLogProbs: 3}))
	for i, stream := range streams {
		for token, ok := stream.Next(); ok; token, ok = stream.Next() {
			answers[i] = append(answers[i], token)
		}
		must(stream.Result())
	}
	return answers, engine.Stats().PromptTokens - int64(len(prompt)+len(someTokens))
}

// The first answer is interrupted inside one of DeepSeek V4's blocks of 128 positions, and then ends it.
// GLM-5's layers share a selection of positions, which crosses from one worker to the next.
func TestARecurrentOrSparseModelKeepsItsBitsThroughADrainAndALoss(t *testing.T) {
	for seed, name := range []string{"qwen35moe", "nemotron_h_moe", "deepseek4", "glm-dsa"} {
		t.Run(name, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(uint64(seed), 0))
			prompt, after := make([]int32, 116+rng.IntN(4)), 1+rng.IntN(6)
			for i := range prompt {
				prompt[i] = rng.Int32N(500)
			}
			spec, path := synth.Tiny(name), filepath.Join(t.TempDir(), "model.gguf")
			spec.Layers = 6
			if err := spec.WriteFile(path); err != nil {
				t.Fatal(err)
			}
			m := must(models.Open(path, models.Options{}))
			defer m.Close()
			network := must(m.Build(nn.Limits{Context: 192, Batch: 16 + rng.IntN(32), Sequences: 2, Steer: true}))
			want, _ := interruptedAnswers(t, network, startWorkers(t, 1, 1), prompt, after, func() {})

			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			workers := startWorkers(t, 3, 1)
			got, replayed := interruptedAnswers(t, network, workers, prompt, after, func() { workers[1].Drain(ctx) })
			if !reflect.DeepEqual(got, want) || replayed != 0 {
				t.Errorf("after a drain %d tokens were computed again, and the answers are\n%v, want\n%v", replayed, got, want)
			}
			workers = startWorkers(t, 3, 1)
			got, replayed = interruptedAnswers(t, network, workers, prompt, after, workers[1].stop)
			if !reflect.DeepEqual(got, want) || replayed == 0 {
				t.Errorf("after a loss %d tokens were computed again, and the answers are\n%v, want\n%v", replayed, got, want)
			}
		})
	}
}
