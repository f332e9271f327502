package cluster_test

import (
	"context"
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

// interruptedAnswers answers two prompts at once, and calls act part of the way through.
// It returns their tokens with the log-probabilities, and how many tokens it computed again.
func interruptedAnswers(t *testing.T, network *nn.Network, workers []testWorker, act func()) (answers [2][]sample.Token, replayed int64) {
	t.Helper()
	p := must(join(t, workers...).Compile(t.Context(), network.Graph))
	defer p.Close()
	if parts := len(p.Plan().Parts); parts != len(workers) {
		t.Fatalf("%d of %d workers take part", parts, len(workers))
	}
	engine := schedule.NewEngine(p, network, schedule.Options{})
	defer engine.Close()
	streams := must(engine.Submit(t.Context(),
		schedule.Request{Prompt: someTokens, MaxTokens: 16, TopLogProbs: 3, Constraint: &interruption{6, act}},
		schedule.Request{Prompt: someTokens[2:], MaxTokens: 16, TopLogProbs: 3}))
	for i, stream := range streams {
		for token, ok := stream.Next(); ok; token, ok = stream.Next() {
			answers[i] = append(answers[i], token)
		}
		must(stream.Result())
	}
	return answers, engine.Stats().PromptTokens - int64(2*len(someTokens)-2)
}

func TestARecurrentModelKeepsItsBitsThroughADrainAndALoss(t *testing.T) {
	for _, name := range []string{"qwen35moe", "nemotron_h_moe"} {
		t.Run(name, func(t *testing.T) {
			spec, path := synth.Tiny(name), filepath.Join(t.TempDir(), "model.gguf")
			spec.Layers = 6
			if err := spec.WriteFile(path); err != nil {
				t.Fatal(err)
			}
			m := must(models.Open(path, models.Options{}))
			defer m.Close()
			network := must(m.Build(nn.Limits{Context: 64, Batch: 8, Sequences: 2, Steer: true}))
			want, _ := interruptedAnswers(t, network, startWorkers(t, 1, 1), func() {})

			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			workers := startWorkers(t, 3, 1)
			got, replayed := interruptedAnswers(t, network, workers, func() { workers[1].Drain(ctx) })
			if !reflect.DeepEqual(got, want) || replayed != 0 {
				t.Errorf("after a drain %d tokens were computed again, and the answers are\n%v, want\n%v", replayed, got, want)
			}
			workers = startWorkers(t, 3, 1)
			got, replayed = interruptedAnswers(t, network, workers, workers[1].stop)
			if !reflect.DeepEqual(got, want) || replayed == 0 {
				t.Errorf("after a loss %d tokens were computed again, and the answers are\n%v, want\n%v", replayed, got, want)
			}
		})
	}
}
