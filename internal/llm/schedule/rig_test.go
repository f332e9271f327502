package schedule

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a model on the CPU, as a program that counts and can be made to fail.
type rig struct {
	t       *testing.T
	network *nn.Network
	tok     *tokenizer.Tokenizer
	device  devices.Device
	loaded  *devices.Loaded

	mu         sync.Mutex
	runs, rows int
	before     func(run int) error // may fail a run, or hold it up
	script     []int32             // if set, the best tokens of the coming predictions
}

func newRig(t *testing.T, spec synth.Spec, limits nn.Limits, edits ...func(*models.Model)) *rig {
	t.Helper()
	path := filepath.Join(t.TempDir(), "m.gguf")
	check(t, spec.WriteFile(path))
	m, err := models.Open(path, models.Options{})
	check(t, err)
	t.Cleanup(func() { m.Close() })
	for _, edit := range edits {
		edit(m)
	}
	r := &rig{t: t}
	r.network, err = m.Build(limits)
	check(t, err)
	r.device, err = cpu.New(cpu.Options{Threads: 1})
	check(t, err)
	t.Cleanup(func() { r.device.Close() })
	r.tok, err = m.Tokenizer()
	check(t, err)
	r.loaded, err = devices.Load(r.device, r.network.Graph)
	check(t, err)
	return r
}

func tiny(t *testing.T, limits nn.Limits) *rig { return newRig(t, synth.Tiny("llama"), limits) }

// loseState empties the cache, as the death of a worker does.
func (r *rig) loseState() error {
	blank, err := devices.Load(r.device, r.network.Graph)
	r.loaded.Free()
	r.loaded = blank
	return errors.Join(err, graph.ErrStateLost)
}

func (r *rig) losingAt(runs ...int) func(int) error {
	return func(run int) error {
		if slices.Contains(runs, run) {
			return r.loseState()
		}
		return nil
	}
}

func (r *rig) Run(ctx context.Context, in map[string]graph.Data) ([]graph.Data, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.runs++; r.before != nil {
		if err := r.before(r.runs); err != nil {
			return nil, err
		}
	}
	r.rows += int(in[nn.InputTokens].Shape[0])
	outputs, err := r.loaded.Run(ctx, in)
	if err == nil && len(r.script) > 0 && len(outputs[nn.OutputCandidates].Bytes) > 0 {
		copy(outputs[nn.OutputCandidates].Bytes, graph.Ints(r.script[:1]).Bytes)
		r.script = r.script[1:]
	}
	return outputs, err
}

func (r *rig) engine(opts Options) *Engine {
	opts.IsEnd = r.tok.IsEnd
	e := NewEngine(r, r.network, opts)
	r.t.Cleanup(e.Close)
	return e
}

func submit(ctx context.Context, e *Engine, r Request) (*Stream, error) {
	streams, err := e.Submit(ctx, r)
	if err != nil {
		return nil, err
	}
	return streams[0], nil
}

type answer struct {
	Tokens []int32
	Result
}

func generate(t *testing.T, e *Engine, r Request) (a answer) {
	t.Helper()
	stream, err := submit(t.Context(), e, r)
	check(t, err)
	for token, ok := stream.Next(); ok; token, ok = stream.Next() {
		a.Tokens = append(a.Tokens, token.ID)
	}
	a.Result, err = stream.Result()
	check(t, err)
	return a
}

func logitsAfter(t *testing.T, e *Engine, tokens []int32) []float32 {
	t.Helper()
	return generate(t, e, Request{Task: Logits, Prompt: tokens}).Values
}

// prompt is n tokens, of which a longer one has the same first.
func prompt(n int) []int32 { return otherPrompt(0, n) }

func otherPrompt(kind, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(i*i*17+i+40+kind*131) % 500
	}
	return tokens
}

func wantTokens(t *testing.T, got, want []int32) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

// harness works a scheduler by hand, with no goroutine and a clock of its own.
type harness struct {
	*scheduler
	rig     *rig
	depth   int
	drafter func(text []int32, most int) []int32 // answers at once
	started []*run
	history []*run
	tokens  map[*sequence][]sample.Token
	errs    map[*sequence]error

	clock            time.Time
	runTime, rowTime time.Duration
}

func (r *rig) harness(depth int) *harness {
	return &harness{
		scheduler: newScheduler(r.network, r.tok.IsEnd, false), rig: r, depth: depth,
		tokens: map[*sequence][]sample.Token{}, errs: map[*sequence]error{}, runTime: 50 * time.Millisecond, rowTime: time.Millisecond,
	}
}

func (d *harness) submit(r Request) *sequence { return d.submitIn(new(group), r) }

func (d *harness) submitIn(g *group, r Request) *sequence {
	check(d.rig.t, r.Check(d.rig.network))
	s := newSequence(r, g)
	d.add(s)
	return s
}

// tick starts all the runs that it can and completes the oldest. It reports false if there was none.
func (d *harness) tick() bool {
	for more := true; more; {
		r := d.plan(d.depth, d.clock)
		if more = r != nil; more {
			d.started, d.history = append(d.started, r), append(d.history, r)
		}
		for _, job := range d.takeDraftJobs() {
			d.drafted(job, d.drafter(job.text, job.most), d.clock)
			more = true
		}
	}
	busy := len(d.started) > 0
	if busy {
		r := d.started[0]
		d.started = d.started[1:]
		var outputs []graph.Data
		var err error
		// A run that is abandoned may have written all of its state, or none.
		if !r.abandoned || len(d.history)%2 == 0 {
			outputs, err = d.rig.Run(d.rig.t.Context(), r.batch.Inputs(d.rig.network))
		}
		d.clock = d.clock.Add(d.runTime + time.Duration(r.batch.Rows())*d.rowTime)
		d.complete(r, outputs, err, d.clock)
	}
	for _, r := range d.takeReports() {
		d.tokens[r.sequence], d.errs[r.sequence] = append(d.tokens[r.sequence], r.tokens...), r.err
	}
	return busy
}

func (d *harness) finish() {
	for d.tick() {
	}
}

func (d *harness) answer(r Request) *sequence {
	s := d.submit(r)
	d.finish()
	check(d.rig.t, d.errs[s])
	return s
}

func (d *harness) ids(s *sequence) (ids []int32) {
	for _, token := range d.tokens[s] {
		ids = append(ids, token.ID)
	}
	return ids
}

// alone is a request's answer from an empty cache, with nothing beside it and no drafts.
func (r *rig) alone(request Request) []sample.Token {
	d := r.harness(1)
	d.limits.Drafts = 0
	return d.tokens[d.answer(request)]
}
