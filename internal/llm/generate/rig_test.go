package generate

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
	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/model"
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
	network *arch.Network
	tok     *tokenizer.Tokenizer
	device  devices.Device
	loaded  *devices.Loaded

	mu         sync.Mutex
	runs, rows int
	before     func(run int) error // may fail a run, or hold it up
	script     []int32             // if set, the best tokens of the coming predictions
}

func newRig(t *testing.T, spec synth.Spec, limits arch.Limits) *rig {
	t.Helper()
	path := filepath.Join(t.TempDir(), "m.gguf")
	check(t, spec.WriteFile(path))
	m, err := model.Open(path, model.Options{})
	check(t, err)
	t.Cleanup(func() { m.Close() })
	r := &rig{t: t}
	r.network, err = arch.Build(m, limits)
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

func tiny(t *testing.T, limits arch.Limits) *rig { return newRig(t, synth.Tiny("llama"), limits) }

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
	r.rows += int(in[arch.InputTokens].Shape[0])
	outputs, err := r.loaded.Run(ctx, in)
	if err == nil && len(r.script) > 0 && len(outputs[arch.OutputCandidates].Bytes) > 0 {
		copy(outputs[arch.OutputCandidates].Bytes, graph.Ints(r.script[:1]).Bytes)
		r.script = r.script[1:]
	}
	return outputs, err
}

func (r *rig) engine(opts EngineOptions) *Engine {
	e := NewEngine(r, r.network, r.tok, opts)
	r.t.Cleanup(e.Close)
	return e
}

func (r *rig) session() *Session { return NewSession(r, r.network) }

func generate(t *testing.T, e *Engine, prompt []int32, opts Options) Answer {
	t.Helper()
	answer, err := e.Generate(t.Context(), prompt, opts)
	check(t, err)
	return answer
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

// desk works a scheduler by hand, with no goroutine and a clock of its own.
type desk struct {
	*scheduler
	rig     *rig
	depth   int
	flights []*flight // in flight
	history []*flight
	tokens  map[*sequence][]Token
	errs    map[*sequence]error

	clock            time.Time
	runTime, rowTime time.Duration
}

func (r *rig) desk(depth int, opts EngineOptions) *desk {
	d := &desk{rig: r, depth: depth, tokens: map[*sequence][]Token{}, errs: map[*sequence]error{}, runTime: 50 * time.Millisecond, rowTime: time.Millisecond}
	opts.now = func() time.Time { return d.clock }
	d.scheduler = newScheduler(r.network, r.tok.IsEnd, opts)
	return d
}

func (d *desk) submit(ctx context.Context, r Request) *sequence {
	check(d.rig.t, r.check(d.rig.network))
	s := newSequence(ctx, r)
	d.receive([]*sequence{s})
	return s
}

// tick starts all the runs that it can and lands the oldest. It reports false if there was none.
func (d *desk) tick() bool {
	d.receive(nil)
	for f := d.plan(d.depth); f != nil; f = d.plan(d.depth) {
		d.flights, d.history = append(d.flights, f), append(d.history, f)
	}
	busy := len(d.flights) > 0
	if busy {
		f := d.flights[0]
		d.flights = d.flights[1:]
		f.outputs, f.err = d.rig.Run(d.rig.t.Context(), f.batch.inputs(d.rig.network))
		d.clock = d.clock.Add(d.runTime + time.Duration(len(f.batch.tokens))*d.rowTime)
		d.land(f)
	}
	for _, r := range d.takeReports() {
		d.tokens[r.sequence], d.errs[r.sequence] = append(d.tokens[r.sequence], r.tokens...), r.err
	}
	return busy
}

func (d *desk) finish() {
	for d.tick() {
	}
}

func (d *desk) answer(r Request) *sequence {
	s := d.submit(d.rig.t.Context(), r)
	d.finish()
	check(d.rig.t, d.errs[s])
	return s
}

func (d *desk) ids(s *sequence) (ids []int32) {
	for _, token := range d.tokens[s] {
		ids = append(ids, token.ID)
	}
	return ids
}

// alone is a request's answer from an empty cache, with nothing beside it and no guesses.
func (r *rig) alone(request Request) []Token {
	d := r.desk(1, EngineOptions{})
	return d.tokens[d.answer(request)]
}
