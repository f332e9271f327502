// Package served is one model on a cluster, ready for requests.
package served

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/gguf/tensorfile"
	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/chat"
	"github.com/weft/weft/internal/llm/embed"
	"github.com/weft/weft/internal/llm/generate"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/internal/llm/tokenizer"
	"github.com/weft/weft/split"
)

// contextsCached is the default size of the cache. Few requests fill a context,
// and the engine makes the youngest wait when the pages run out.
const contextsCached = 4

// Opener opens a model's files.
type Opener func(ctx context.Context) (*model.Model, error)

// Options say how to load a model.
type Options struct {
	// Limits.Sequences is the slots. A Context past the model's own is cut to it. A
	// CacheTokens of 0 is a few contexts, or as much of that as fits.
	Limits arch.Limits
	// Start returns an engine for a program, and the function that stops it.
	Start func(ctx context.Context, program generate.Program, m *model.Model, network *arch.Network) (*generate.Engine, func(), error)
	// Advise, if set, adds what to do to the error of a load.
	Advise func(m *model.Model, network *arch.Network, err error) error
	Logger *slog.Logger
}

func (o Options) limitsFor(c model.Config) arch.Limits {
	limits := o.Limits
	limits.Context = min(limits.Context, int(c.Context))
	if !c.Embeds() {
		limits.Steer = true
		limits.Context = cmp.Or(limits.Context, min(int(c.Context), arch.DefaultContext, cmp.Or(limits.CacheTokens, arch.DefaultContext)))
	}
	return limits
}

// Check reports what would keep a model from loading on any cluster.
func (o Options) Check(files *model.Model) error {
	_, err := arch.Build(files, o.limitsFor(files.Config))
	return err
}

// Model is safe for concurrent use.
type Model struct {
	Config    model.Config
	Network   *arch.Network
	Tokenizer *tokenizer.Tokenizer
	Sampling  generate.Sampling // the defaults
	Engine    *generate.Engine  // nil if the model only embeds
	// Template is nil if the model cannot chat, and NoTemplate then says why.
	Template   *chat.Template
	NoTemplate error

	files      *model.Model
	program    *cluster.Program
	stopEngine func()
	embedder   *embed.Embedder
	embedded   atomic.Int64
}

// Load puts a model on the cluster.
func Load(ctx context.Context, c *cluster.Cluster, open Opener, opts Options) (*Model, error) {
	files, err := open(ctx)
	if err != nil {
		return nil, err
	}
	m := &Model{files: files, Config: files.Config, Sampling: generate.DefaultSampling(files.Sampling)}
	if err := m.load(ctx, c, opts); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Model) load(ctx context.Context, c *cluster.Cluster, opts Options) (err error) {
	// A folder's tokenizer is read by name, and a large one takes a while.
	checkFolder := tensorfile.WatchSettings(m.files.Path)
	m.Tokenizer, err = m.files.Tokenizer()
	if err = cmp.Or(checkFolder(), err); err != nil {
		return err
	}
	opts.Limits = opts.limitsFor(m.Config)
	if m.Config.Embeds() {
		if err = m.compile(ctx, c, opts); err == nil {
			m.embedder, err = embed.New(m.program, m.Network)
		}
		return err
	}
	if err := m.compileToFit(ctx, c, opts); err != nil {
		return err
	}
	m.Template, m.NoTemplate = chat.New(m.Tokenizer)
	m.Engine, m.stopEngine, err = opts.Start(ctx, m.program, m.files, m.Network)
	return err
}

func (m *Model) compileToFit(ctx context.Context, c *cluster.Cluster, opts Options) error {
	limits := &opts.Limits
	least := cmp.Or(limits.CacheTokens, limits.Context)
	wanted := cmp.Or(limits.CacheTokens, limits.Context*min(limits.Sequences, contextsCached))
	for limits.CacheTokens = wanted; ; limits.CacheTokens = max(limits.CacheTokens*3/4, least) {
		err := m.compile(ctx, c, opts)
		if _, short := errors.AsType[*split.FitError](err); short && limits.CacheTokens > least {
			continue
		}
		if err == nil && limits.CacheTokens < wanted {
			opts.Logger.Warn("memory is short, so the attention cache is smaller", "model", m.files.Path, "tokens", limits.CacheTokens, "wanted", wanted)
		}
		return err
	}
}

func (m *Model) compile(ctx context.Context, c *cluster.Cluster, opts Options) (err error) {
	if m.Network, err = arch.Build(m.files, opts.Limits); err != nil {
		return err
	}
	if m.program, err = c.Compile(ctx, m.Network.Graph); err != nil && opts.Advise != nil {
		return opts.Advise(m.files, m.Network, err)
	}
	return err
}

// Close frees the model's memory on the workers.
func (m *Model) Close() {
	if m.stopEngine != nil {
		m.stopEngine()
	}
	if m.program != nil {
		m.program.Close()
	}
	_ = m.files.Close() // it was only read
}

// Embed returns a vector of length 1 for each text. It is for a model with no Engine.
func (m *Model) Embed(ctx context.Context, texts [][]int32) ([][]float32, error) {
	vectors, err := m.embedder.Embed(ctx, texts)
	for _, text := range texts[:len(vectors)] {
		m.embedded.Add(int64(len(text)))
	}
	return vectors, err
}

// Check computes one token, to tell a model that is broken from a request that was.
func (m *Model) Check(ctx context.Context) error {
	prompt := []int32{0}
	if m.Engine == nil {
		_, err := m.embedder.Embed(ctx, [][]int32{prompt})
		return err
	}
	stream, err := m.Engine.Submit(ctx, generate.Request{Prompt: prompt, MaxTokens: 1})
	if errors.Is(err, generate.ErrBusy) {
		return nil // if it is broken, those requests will say so
	} else if err != nil {
		return err
	}
	_, err = stream.Wait()
	return err
}

// Err is why the model could not recover from the loss of a worker, or nil.
func (m *Model) Err() error { return m.program.Err() }

// Unavailable reports whether a request failed because its model must be loaded
// again, which a later request does: its workers are gone, or its files have changed.
func Unavailable(err error) bool {
	return errors.Is(err, cluster.ErrTooFewWorkers) || errors.Is(err, graph.ErrSourceChanged)
}

// Bytes is the memory that the model holds on the workers.
func (m *Model) Bytes() (total int64) {
	for _, part := range m.program.Plan().Parts {
		total += part.Bytes()
	}
	return total
}

// Stats is a model's load, and its work since it was loaded.
type Stats struct {
	generate.Stats
	Recoveries int64
}

// Stats returns the figures so far.
func (m *Model) Stats() Stats {
	stats := Stats{Recoveries: m.program.Stats().Recoveries}
	if m.Engine != nil {
		stats.Stats = m.Engine.Stats()
	}
	stats.PromptTokens += m.embedded.Load()
	return stats
}
