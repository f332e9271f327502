//go:build integration && linux

package integration

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/llm/synth"
)

// writeModel writes a variation of the tiny model, and returns its path.
func writeModel(t *testing.T, change func(*synth.Spec)) string {
	t.Helper()
	spec, path := synth.Tiny("llama"), filepath.Join(shared, t.Name()+".gguf")
	change(&spec)
	must(t, spec.WriteFile(path))
	return path
}

func TestAWarmStartSendsNoWeights(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3).startWorkers()
	cold, warm := l.ask().unharmed(3), l.ask().unharmed(3)
	if cold.SentBytes == 0 || warm.SentBytes != 0 {
		t.Errorf("sent %d bytes cold and %d warm", cold.SentBytes, warm.SentBytes)
	}
}

func TestTheCacheOutlastsAKilledWorker(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1).startWorkers()
	cold := l.ask().unharmed(1)
	kill(l.workers[0])
	if warm := l.startWorkers().ask().unharmed(1); cold.SentBytes == 0 || warm.SentBytes != 0 {
		t.Errorf("sent %d bytes cold and %d warm", cold.SentBytes, warm.SentBytes)
	}
}

func TestWorkersWithTheirOwnCopyOfTheModelAreSentNoWeights(t *testing.T) {
	t.Parallel()
	expected(t)
	a := newLab(t, 3).startWorkers("--cache-size", "0", "--models-dir", filepath.Dir(modelFile())).ask().unharmed(3)
	// The table of rotary frequencies is computed, and so in no file.
	const computed = 3 * 64
	if a.SentBytes > computed {
		t.Errorf("sent %d bytes", a.SentBytes)
	}
}

func TestAFullCacheDiskLosesNothingAndPoisonsNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	w := l.workers[0].startWorker("--cache-dir", l.workers[0].smallDir)
	w.await("msg=ready")
	first, second := l.ask().unharmed(1), l.ask().unharmed(1)
	w.await("weights are not being cached.*no space left")
	if second.SentBytes == 0 || second.SentBytes > first.SentBytes {
		t.Errorf("sent %d bytes and then %d", first.SentBytes, second.SentBytes)
	}
}

func TestABrokenTransferResumesWithinATensor(t *testing.T) {
	t.Parallel()
	// Nearly all of this model is one tensor, which is sent first.
	const vocabulary, width = 32768, 256
	const tensorBytes = vocabulary * width * 4
	path := writeModel(t, func(s *synth.Spec) { s.Layers, s.Vocab, s.Width, s.Tied = 1, vocabulary, width, true })
	l := newLab(t, 1).startWorkers()
	ask := func() *process {
		return l.coordinator("run", "--model", path, "--json", "--raw", "--max-tokens", "8", "--seed", "1", "--wait", "0s", "hello")
	}
	l.workers[0].drop("quota over 24 mbytes")
	ask().failure("was lost")
	kill(l.workers[0])
	l.heal()
	l.startWorkers()
	resumed := ask().decoded()
	if resumed.SentBytes == 0 || resumed.SentBytes > tensorBytes*3/4 {
		t.Errorf("sent %d bytes, where the broken tensor has %d", resumed.SentBytes, tensorBytes)
	}
	kill(l.workers[0])
	l.startWorkers("--cache-size", "0", "--cache-dir", l.workers[0].smallDir)
	if whole := ask().decoded(); whole.SentBytes < tensorBytes || whole.Text != resumed.Text {
		t.Errorf("the answer is %q, and %q from %d bytes sent whole", resumed.Text, whole.Text, whole.SentBytes)
	}
}

func TestAWorkerIsNotTakenForDeadWhileItLoads(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1).startWorkers()
	throttle(slowLoad, l.desk)
	p := l.ask()
	p.await(loading)
	began := time.Now()
	p.await(live)
	if took := time.Since(began); took < cluster.DefaultTimeout {
		t.Errorf("loading took %s, which is too short to tell", took)
	}
	p.unharmed(1)
}

func TestAWorkerIsNotTakenForDeadDuringOneLongStep(t *testing.T) {
	t.Parallel()
	path := writeModel(t, func(s *synth.Spec) { s.Layers, s.Width, s.FeedForward, s.Context, s.Mix = 2, 512, 2048, 8192, "Q8_0" })
	l := newLab(t, 2)
	for _, h := range l.workers {
		h.startWorkerWith([]string{"WEFT_CPU=generic"}).await("msg=ready")
	}
	// The step grows until it is longer than a worker or a link may be silent. It ends
	// where it begins, or the prompt would be cut up for a pipeline.
	for tokens := 256; ; tokens *= 2 {
		p := l.coordinator("run", "--model", path, "--json", "--raw", "--max-tokens", "1",
			"--place", "blk.0.*=w1", "--place", "blk.1.*=w2", "--place", "logits=w1",
			"--context", "8192", "--batch", strconv.Itoa(tokens), strings.Repeat("~", tokens-1))
		a := p.decoded()
		if a.Recoveries != 0 {
			t.Fatalf("%d recoveries", a.Recoveries)
		}
		if step := float64(len(a.Prompt)) / a.PrefillRate; len(p.matching(runStarted)) != 1 {
			t.Fatal("the prompt was not one step")
		} else if step > 3*cluster.DefaultTimeout.Seconds() {
			return
		}
	}
}
