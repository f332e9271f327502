//go:build integration && linux

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft/internal/llm/synth"
)

// Events of a coordinator.
const (
	loading      = `msg="loading a plan"`
	weightLoaded = `msg="a weight is loaded"`
	live         = `msg="the plan is live"`
	runStarted   = `msg="a run starts"`
	prefillStep  = runStarted + `.* params="\[8 `
	decodeStep   = runStarted + `.* params="\[1 `
	replanning   = `msg="planning again"`
	waiting      = `msg="waiting for a worker to join"`
	relaying     = `msg="one worker cannot reach another`
)

// Rates at which a phase lasts some seconds, so that a fault can land in it.
const (
	slowLoad   = "3mbit"   // for the desk
	slowAnswer = "200kbit" // for the workers
)

// halfModel is a --memory at which it takes two workers to hold the model.
const halfModel = "2100KiB"

const batch = 8

// answer is what `coordinator run --json` prints.
type answer struct {
	Tokens      []int32
	Prompt      []int32 `json:"prompt_tokens"`
	Text        string
	Splits      []struct{ Worker string }
	Recoveries  int
	SentBytes   int64   `json:"sent_bytes"`
	PrefillRate float64 `json:"prefill_tokens_per_second"`
}

func (a answer) workers() (names []string) {
	for _, s := range a.Splits {
		if !slices.Contains(names, s.Worker) {
			names = append(names, s.Worker)
		}
	}
	return names
}

// runs is how many the answer takes with no replay.
func (a answer) runs() int { return (len(a.Prompt)+batch-1)/batch + len(a.Tokens) - 1 }

func modelFile() string { return filepath.Join(shared, "models", "tiny.gguf") }

// runFlags samples, since a random model's greedy text soon repeats itself, and
// would then hide a wrong state.
func runFlags() []string {
	return []string{
		"run", "--model", modelFile(), "--raw", "--context", "768", "--batch", strconv.Itoa(batch),
		"--parallel", "layers", "--max-tokens", "240", "--seed", "1", "--temperature", "1",
	}
}

func prompt() string {
	var text strings.Builder
	for i := 0; text.Len() < 400; i++ {
		text.WriteString(strconv.Itoa(i * i))
	}
	return text.String()
}

func question() []string { return append(runFlags(), prompt()) }

// undisturbed writes the model, and answers on one worker with no network between.
var undisturbed = sync.OnceValues(func() (a answer, err error) {
	spec := synth.Tiny("llama")
	spec.Layers = 8
	if err := os.MkdirAll(filepath.Dir(modelFile()), 0o755); err != nil {
		return a, err
	}
	if err := spec.WriteFile(modelFile()); err != nil {
		return a, err
	}
	alone := exec.Command(filepath.Join(shared, "bin", "coordinator"), append(question(), "--json", "--local", "1", "--threads", "1")...)
	var problems strings.Builder
	alone.Env, alone.Stderr = []string{"HOME=" + shared}, &problems
	output, err := alone.Output()
	if err != nil {
		return a, fmt.Errorf("the undisturbed run: %w: %s", err, &problems)
	}
	return a, json.Unmarshal(output, &a)
})

func expected(t *testing.T) answer {
	t.Helper()
	a, err := undisturbed()
	must(t, err)
	return a
}

// coordinator starts a command on the desk that joins w1.
func (l *lab) coordinator(args ...string) *process {
	p := l.chat(args...)
	_ = p.stdin.Close() // or `run` would wait for the rest of its prompt
	return p
}

// chat is coordinator with its input left open.
func (l *lab) chat(args ...string) *process {
	return l.desk.start(nil, "coordinator", append(args, "--join", "w1", "--key-file", keyFile, "--cache-dir", l.desk.cacheDir, "--log-level", "debug")...)
}

// ask starts an answer that is spread over all workers.
func (l *lab) ask(flags ...string) *process {
	l.t.Helper()
	expected(l.t)
	return l.coordinator(slices.Concat(question(), []string{"--json", "--spread"}, flags)...)
}

// decoded waits for an answer.
func (p *process) decoded() (a answer) {
	p.host.lab.t.Helper()
	must(p.host.lab.t, json.Unmarshal([]byte(p.output()), &a))
	return a
}

// answer waits for the answer, which must have the undisturbed tokens.
func (p *process) answer() answer {
	t := p.host.lab.t
	t.Helper()
	got := p.decoded()
	if want := expected(t); !slices.Equal(got.Tokens, want.Tokens) {
		t.Fatalf("the tokens differ from an undisturbed run's:\n got %v\nwant %v", got.Tokens, want.Tokens)
	}
	return got
}

// chain waits for the next plan, and returns its workers from first to last.
func (p *process) chain() (hosts []*host) {
	p.host.lab.t.Helper()
	for name := range strings.FieldsSeq(strings.Trim(field(p.await(loading), "workers"), "[]")) {
		hosts = append(hosts, p.host.lab.host(name))
	}
	return hosts
}

// phaseOfFirstLoss tells from the events what was going on when a loss was found.
func (p *process) phaseOfFirstLoss() string {
	events := p.matching(live + "|" + runStarted + "|" + replanning)
	switch i := slices.IndexFunc(events, func(e string) bool { return strings.Contains(e, replanning) }); {
	case i < 0:
		return "no phase"
	case i == 0:
		return "load"
	case strings.HasPrefix(field(events[i-1], "params"), "[1 "):
		return "decode"
	}
	return "prefill"
}

// failure waits for the program to fail, and checks that its last line has each part.
func (p *process) failure(parts ...string) {
	t := p.host.lab.t
	t.Helper()
	if p.wait() == nil {
		t.Fatalf("a program on %s succeeded, and should have failed", p.host.name)
	}
	lines := p.stderr.snapshot()
	for _, part := range parts {
		if len(lines) == 0 || !strings.Contains(lines[len(lines)-1], part) {
			t.Errorf("the error does not say %q", part)
		}
	}
}
