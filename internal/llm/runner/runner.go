// Package runner is a model that is loaded and ready for requests. It has the one
// loader and the one loop from tokens to text, which the terminal, the page and
// every HTTP dialect share.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/spill"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// Opener opens a model's files.
type Opener func(ctx context.Context) (*models.Model, error)

// Options say how to load a model.
type Options struct {
	// Limits.Sequences is the slots. Where Context or CacheTokens is 0, Fit chooses it.
	Limits nn.Limits
	// ClipContext cuts a context past the model's own down to it, as a server of several
	// models must, rather than refuse it.
	ClipContext bool
	// Queue is how many requests may wait for a slot.
	Queue int
	// Copies lets a model on a cluster load more copies of itself while clients wait.
	Copies bool
	// Images loads the model's image encoder too, if it has one.
	Images bool
	// DraftModel, if set, makes the draft tokens.
	DraftModel Opener
	// Prefixes, if set, keeps what the cache may drop.
	Prefixes *spill.Store
	// Crowded, if set, reports whether other models hold memory that they would give up for this one.
	Crowded func() bool
	// MoreMemory is the advice on how to get more, for the error when the model does not fit.
	MoreMemory string
	Logger     *slog.Logger // may be nil
}

// Runner is safe for concurrent use once it is loaded.
type Runner struct {
	Model   *models.Model
	Network *nn.Network
	// These are set by ReadTokenizer. Template is nil if the model cannot chat, and NoTemplate then says why.
	Tokenizer  *tokenizer.Tokenizer
	Template   *prompt.Template
	NoTemplate error
	// ReadTokenizer does its work once. Load calls it, and a caller that needs the
	// tokenizer sooner may too.
	ReadTokenizer func() error

	// NoImages is why the model cannot read images, or nil. Loading may set it.
	NoImages error

	// EncoderProgram is nil unless the model's image encoder was loaded on a cluster. All copies share it.
	EncoderProgram *cluster.Program

	opts       Options
	defaults   sample.Options
	fitted     bool
	pairPrompt *pairPrompt
	drafter    schedule.Drafter // nil unless there is a draft model
	copies     *copies
	encoder    *encoder
	closers    []func() // in the order of what they undo
}

// New takes charge of a model, and refuses what would keep it from loading on any
// cluster. It loads nothing. Even after an error, the model has been closed or will be by Close.
func New(m *models.Model, opts Options) (r *Runner, err error) {
	r = &Runner{Model: m, opts: opts, defaults: sample.Defaults(m.Sampling)}
	r.ReadTokenizer = sync.OnceValue(r.readTokenizer)
	r.opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	r.opts.Limits.Steer = opts.Limits.Steer || r.defaults.Steers() && !opts.Limits.Score
	r.opts.Limits.DraftHead = opts.Limits.Drafts > 0 && opts.DraftModel == nil
	if opts.ClipContext {
		r.opts.Limits.Context = min(opts.Limits.Context, int(m.Config.Context))
	}
	r.closers = append(r.closers, func() { _ = m.Close() }) // it was only read
	if err = r.openEncoder(); err == nil {
		r.Network, err = m.Build(r.smallestLimits())
	}
	if err == nil {
		err = r.defaults.CheckTokens(r.Network.Vocab)
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("%s: %w", m.Path, err)
	}
	if unknown := m.UnknownSettings(); len(unknown) > 0 {
		r.opts.Logger.Debug("the model's family has no use for some of its settings", "model", m.Path, "settings", unknown)
	}
	return r, nil
}

func (r *Runner) readTokenizer() (err error) {
	if r.Tokenizer, err = r.Model.Tokenizer(); err == nil {
		r.Template, r.NoTemplate = prompt.New(r.Tokenizer)
	}
	return err
}

// Load puts the model on a cluster.
func (r *Runner) Load(ctx context.Context, c *cluster.Cluster) error {
	var program *cluster.Program
	group, loading := errgroup.WithContext(ctx)
	group.Go(r.ReadTokenizer)
	group.Go(func() (err error) {
		defer c.TakeTurn(loading, r.Network.Graph)()
		if err := r.Fit(loading, c); err != nil {
			return err
		}
		if program, err = c.Compile(loading, r.Network.Graph); err != nil {
			return r.Advise(err)
		}
		r.closers = append(r.closers, func() { _ = program.Close() })
		return r.loadEncoder(loading, c)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if err := r.Start(ctx, program); err != nil {
		return err
	}
	if r.opts.Copies {
		r.startScaling()
	}
	return nil
}

// LoadHere puts the model on this process's CPU, with the smallest context unless one was given.
func (r *Runner) LoadHere(ctx context.Context) error {
	device, err := cpu.New(cpu.Options{})
	if err != nil {
		return err
	}
	r.closers = append(r.closers, func() { _ = device.Close() }) // it only frees memory
	program, err := devices.Load(device, r.Network.Graph)
	if err != nil {
		return err
	}
	if r.NoImages == nil {
		if r.encoder.program, err = devices.Load(device, r.encoder.Network.Graph); err != nil {
			return err
		}
	}
	return r.Start(ctx, program)
}

// embedQueue lets several requests of many texts wait at once, since each text is a sequence.
const embedQueue = 1 << 16

// Start serves requests with a program of r.Network's graph. It closes only a cluster's.
func (r *Runner) Start(ctx context.Context, program schedule.Program) error {
	if err := r.ReadTokenizer(); err != nil {
		return err
	}
	if err := r.readPairPrompt(ctx); err != nil {
		return err
	}
	queue := r.opts.Queue
	if r.Network.Embeds() {
		queue = embedQueue
	}
	if r.opts.DraftModel != nil && r.Network.Limits.Drafts > 0 {
		drafter, err := r.loadDrafter(ctx)
		if err != nil {
			return fmt.Errorf("--draft-model: %w", err)
		}
		r.drafter = drafter.copies.snapshot()[0].engine
	}
	onCluster, _ := program.(*cluster.Program)
	r.copies = newCopies(r.Network, queue)
	r.copies.add(onCluster, r.newEngine(program))
	r.closers = append(r.closers, r.copies.close)
	return nil
}

// newEngine starts the scheduler of one copy. The queue's limit is for all copies together, and not the engine's.
func (r *Runner) newEngine(program schedule.Program) *schedule.Engine {
	return schedule.NewEngine(program, r.Network, schedule.Options{Queue: 1 << 30, IsEnd: r.Tokenizer.IsEnd, Drafter: r.drafter, Spill: r.spillOf(program)})
}

// Close fails the requests in progress, and frees the model's memory and files.
func (r *Runner) Close() {
	for i := len(r.closers) - 1; i >= 0; i-- {
		r.closers[i]()
	}
	r.closers = nil
}

// Check tells a model that is broken from a request that was. A broken copy retires, unless it is the last.
func (r *Runner) Check(ctx context.Context) error {
	for _, c := range r.copies.snapshot() {
		if err := r.probe(ctx, c.engine); err != nil && (ctx.Err() != nil || c.program == nil || !c.program.Retire()) {
			return err
		}
	}
	return nil
}

// probe computes one token.
func (r *Runner) probe(ctx context.Context, engine *schedule.Engine) error {
	request := schedule.Request{Prompt: []int32{0}, MaxTokens: 1}
	if r.Network.Embeds() {
		request.Task = schedule.Embed
	}
	_, err := engine.Compute(ctx, request)
	return err
}

// Err is why a model on a cluster could not recover from the loss of a worker, or nil.
func (r *Runner) Err() error { return r.Program().Err() }

// Unavailable reports whether a request failed because its model must be loaded
// again, which a later request does: its workers are gone, or its files have changed.
func Unavailable(err error) bool {
	return errors.Is(err, cluster.ErrTooFewWorkers) || errors.Is(err, graph.ErrSourceChanged)
}

// Bytes is the memory that a model on a cluster holds on the workers, but for its further
// copies. Those give way to any other model, so their memory is as good as free.
func (r *Runner) Bytes() (total int64) {
	for _, program := range []*cluster.Program{r.Program(), r.EncoderProgram} {
		if program != nil {
			for _, part := range program.Plan().Parts {
				total += part.Bytes()
			}
		}
	}
	return total
}
