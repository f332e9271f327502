package cluster_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
)

func TestPagedExpertsGiveTheSameBitsInLessMemoryFromEverySource(t *testing.T) {
	spec, path := synth.Tiny("qwen35moe"), filepath.Join(t.TempDir(), "model.gguf")
	spec.Width, spec.FeedForward, spec.Experts = 256, 96, 48 // so that a stack is several of the cache's chunks
	succeed(t, spec.WriteFile(path))
	// No worker can have its own copy of weights that are converted as they load.
	m := must(models.Open(path, models.Options{Quantize: graph.Q4_0}))
	defer m.Close()
	load := func(kept int, workers ...testWorker) func(first int32) ([]float32, error) {
		network := must(m.Build(nn.Limits{Context: 64, Batch: 24, ExpertsKept: kept}))
		engine := schedule.NewEngine(compileNetwork(t, join(t, workers...), network), network, schedule.Options{})
		t.Cleanup(engine.Close)
		return func(first int32) ([]float32, error) {
			prompt := slices.Concat([]int32{first}, someTokens, someTokens, someTokens)
			results, err := engine.Compute(t.Context(), schedule.Request{Task: schedule.Logits, Prompt: prompt})
			return results[0].Values, err
		}
	}
	whole := startWorker(t, 0, 1, nil)
	want := must(load(0, whole)(1))
	caching, _ := startCachingWorker(t, "w0", t.TempDir(), 1<<30)
	spooling, _ := startCachingWorker(t, "w0", t.TempDir(), 0)
	for name, w := range map[string]testWorker{"the cache": caching, "a spool": spooling} {
		if got := must(load(25, w)(1)); !slices.Equal(got, want) {
			t.Errorf("from %s, the logits differ", name)
		}
		if used, all := w.Stats().UsedBytes, whole.Stats().UsedBytes; used > all-2<<20 {
			t.Errorf("from %s, the worker holds %d bytes, and %d with every expert", name, used, all)
		}
	}
	if got := must(load(10, startWorkers(t, 2, 1)...)(1)); !slices.Equal(got, want) {
		t.Error("on two workers, the logits differ")
	}

	small, _ := startCachingWorker(t, "w0", t.TempDir(), 1<<10)
	network := must(m.Build(nn.Limits{Context: 64, ExpertsKept: 25}))
	if _, err := join(t, small).Compile(t.Context(), network.Graph); err == nil || !strings.Contains(err.Error(), "--cache-size") {
		t.Errorf("with no room in the cache: %v", err)
	}
	requireEmpty(t, small)

	m = must(models.Open(path, models.Options{}))
	defer m.Close()
	want = must(load(0, whole)(1))
	logits := load(25, startWorker(t, 0, 2, nil))
	good := must(os.ReadFile(path))
	overwrite := func(data []byte) {
		file := must(os.OpenFile(path, os.O_WRONLY, 0))
		must(file.Write(data))
		succeed(t, file.Close())
	}
	overwrite(make([]byte, len(good)))
	if _, err := logits(2); err == nil || !strings.Contains(err.Error(), "has changed since it was loaded") {
		t.Errorf("after the file changed: %v", err)
	}
	overwrite(good)
	if got := must(logits(1)); !slices.Equal(got, want) {
		t.Error("from the worker's own copy, once that is mended, the logits differ")
	}
}
