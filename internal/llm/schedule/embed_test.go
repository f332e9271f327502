package schedule

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

func embedder(t *testing.T, name string, pooling modelfile.Pooling) (*rig, *Engine) {
	spec := synth.Tiny(name)
	spec.Pooling = pooling
	r := newRig(t, spec, nn.Limits{Context: 512, Batch: 512})
	return r, r.engine(Options{Queue: 100})
}

func textsOf(lengths ...int) (texts []Request) {
	for i, length := range lengths {
		texts = append(texts, Request{Task: Embed, Prompt: otherPrompt(i, length)})
	}
	return texts
}

func vectorsOf(t *testing.T, e *Engine, texts ...Request) (vectors [][]float32) {
	results, err := e.Compute(t.Context(), texts...)
	if err != nil {
		t.Error(err)
	}
	for _, r := range results {
		vectors = append(vectors, r.Values)
	}
	return vectors
}

func TestAVectorDoesNotDependOnItsBatchOrOnOtherCallers(t *testing.T) {
	// One run is full of rows, one of texts that waste most of a page, and one has a single text.
	texts := textsOf(slices.Concat([]int{1, 64, 65, 382}, slices.Repeat([]int{65}, 7), slices.Repeat([]int{2}, 25), []int{512})...)
	for pooling, name := range map[modelfile.Pooling]string{modelfile.MeanPooling: "bert", modelfile.FirstPooling: "bert", modelfile.LastPooling: "qwen3"} {
		r, e := embedder(t, name, pooling)
		together := vectorsOf(t, e, texts...)
		if len(together) != len(texts) || r.runs != 3 || slices.Equal(together[4], together[5]) {
			t.Fatalf("%d texts gave %d vectors in %d runs, or two equal ones", len(texts), len(together), r.runs)
		}
		var callers sync.WaitGroup
		for i, text := range texts {
			callers.Go(func() {
				if alone := vectorsOf(t, e, text); !reflect.DeepEqual(alone, together[i:i+1]) {
					t.Errorf("pooling %d: text %d has another vector alone", pooling, i)
				}
			})
		}
		callers.Wait()
	}
}

func TestLostStateCostsAVectorARetryButNotForEver(t *testing.T) {
	r, e := embedder(t, "bert", modelfile.MeanPooling)
	texts := textsOf(300, 300)
	want := vectorsOf(t, e, texts...)
	r.before = func(run int) error {
		if run == 4 || run > 5 {
			return graph.ErrStateLost
		}
		return nil
	}
	if got := vectorsOf(t, e, texts...); !reflect.DeepEqual(got, want) {
		t.Error("the vectors differ after a loss")
	}
	if _, err := e.Compute(t.Context(), texts...); !errors.Is(err, graph.ErrStateLost) {
		t.Errorf("got the error %v from endless losses", err)
	}
}

func TestABadTextIsRefusedBeforeAnyWork(t *testing.T) {
	r, e := embedder(t, "bert", modelfile.MeanPooling)
	for cause, text := range map[string][]int32{"no tokens": nil, "has 513 tokens": make([]int32, 513), "token -1": {-1}, "token 512": {512}} {
		_, err := e.Compute(t.Context(), append(textsOf(512), Request{Task: Embed, Prompt: text})...)
		if err == nil || !strings.Contains(err.Error(), cause) || r.runs != 0 {
			t.Errorf("got the error %v after %d runs, want one that says %q", err, r.runs, cause)
		}
	}
	_, predicting := e.Compute(t.Context(), Request{Prompt: prompt(3)})
	_, embedding := tiny(t, nn.Limits{}).engine(Options{}).Compute(t.Context(), textsOf(3)...)
	if predicting == nil || embedding == nil {
		t.Errorf("each kind of model took the other's task: %v, %v", predicting, embedding)
	}
}
