package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/generate"
	"github.com/weft/weft/internal/llm/hub"
	"github.com/weft/weft/internal/llm/lora"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/split"
)

func quantizeType(s cli.Model) (graph.Type, error) {
	if s.Quantize == nil {
		return graph.F32, nil
	}
	return *s.Quantize, model.CheckQuantize(*s.Quantize)
}

// locate returns the path of a model that is given by path or by hub name. It
// downloads one only if its weights would fit c, which may be nil.
func locate(ctx context.Context, s cli.Source, quantize graph.Type, c *connection) (string, error) {
	name := cmp.Or(s.Model, cli.DefaultModel)
	if _, err := os.Stat(name); !errors.Is(err, fs.ErrNotExist) || !hub.IsName(name) || looksLikePath(name) {
		return name, nil
	}
	path, err := download(ctx, name, quantize, c)
	if errors.Is(err, hub.ErrNoNetwork) {
		return "", fmt.Errorf("%w\nPass a model on disk with --model FILE, or try weft with no download:\n"+
			"  coordinator graph run examples/two-workers.yaml --local 2", err)
	}
	return path, err
}

func openModel(ctx context.Context, s cli.Model, c *connection) (*model.Model, error) {
	quantize, err := quantizeType(s)
	if err != nil {
		return nil, err
	}
	path, err := locate(ctx, s.Source, quantize, c)
	if err != nil {
		return nil, err
	}
	m, err := model.Open(path, model.Options{Quantize: quantize})
	if err != nil || s.LoRA == "" {
		return m, err
	}
	if err := lora.Apply(m, s.LoRA); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// looksLikePath keeps a mistyped file name from being asked of the hub.
func looksLikePath(name string) bool {
	return strings.HasPrefix(name, ".") || strings.EqualFold(filepath.Ext(name), ".gguf")
}

func download(ctx context.Context, name string, quantize graph.Type, c *connection) (string, error) {
	client, err := hub.FromEnv()
	if err != nil {
		return "", err
	}
	remote, err := client.Resolve(ctx, name)
	if err != nil {
		return "", err
	}
	if c != nil && !remote.Cached() {
		if err := checkFit(ctx, c, name, remote.WeightBytes(quantize)); err != nil {
			return "", err
		}
	}
	progress := new(bars)
	if c != nil {
		progress = c.bars
	}
	defer progress.finish()
	return client.Download(ctx, remote, func(done, total int64) { progress.set("downloading "+name, done, total) })
}

func checkFit(ctx context.Context, c *connection, name string, weightBytes int64) error {
	workers, err := c.Workers(ctx)
	if err != nil {
		return err
	}
	short := &split.FitError{Need: weightBytes}
	for _, w := range workers {
		for _, d := range w.Devices {
			short.Devices = append(short.Devices, split.Device{Info: d.Info, Worker: w.Name})
		}
	}
	if short.Free() < weightBytes {
		return fmt.Errorf("%s does not fit, so it was not downloaded: %w: add a worker, or choose a smaller quantisation", name, short)
	}
	return nil
}

func limitsOf(s cli.Model) arch.Limits {
	limits := arch.Limits{Context: s.Context, Batch: s.Batch}
	if s.KVType != nil {
		limits.CacheType = *s.KVType
	}
	return limits
}

// loaded is a model on its way onto a cluster.
type loaded struct {
	*connection
	model   *model.Model
	network *arch.Network
	program *cluster.Program
	// engine is set by start, and stopEngine with it.
	engine     *generate.Engine
	stopEngine func()
}

// prepare joins the cluster and builds the model's graph. It loads no weights.
func prepare(ctx context.Context, cs cli.Cluster, ms cli.Model, out cli.Output, score bool) (*loaded, error) {
	limits := limitsOf(ms)
	limits.Score = score
	return prepareWithin(ctx, cs, ms, out, limits)
}

func prepareWithin(ctx context.Context, cs cli.Cluster, ms cli.Model, out cli.Output, limits arch.Limits) (_ *loaded, err error) {
	l := new(loaded)
	if l.connection, err = join(ctx, cs, out); err != nil {
		return nil, err
	}
	if l.model, err = openModel(ctx, ms, l.connection); err == nil {
		l.network, err = arch.Build(l.model, limits)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// load puts a model that predicts tokens on the workers.
func (l *loaded) load(ctx context.Context) (err error) {
	defer l.bars.retire()
	if err := l.network.CheckPredicts(); err != nil {
		return err
	}
	if l.program, err = l.Compile(ctx, l.network.Graph); err != nil {
		return l.advise(err)
	}
	return nil
}

// start readies a loaded model to generate.
func (l *loaded) start(ctx context.Context, s cli.Speculation) (err error) {
	// The queue holds a prompt while the answer before it is being cancelled.
	l.engine, l.stopEngine, err = startEngine(ctx, l.program, l.model, l.network, s, 1)
	return err
}

// advise adds what to do about a model that does not fit.
func (l *loaded) advise(err error) error {
	short, ok := errors.AsType[*split.FitError](err)
	if !ok {
		return err
	}
	var stateBytes int64
	for _, n := range l.network.Graph.Nodes() {
		if n.Op() == graph.OpState {
			stateBytes += n.MaxBytes()
		}
	}
	advice := "add a worker, or choose a smaller quantisation"
	have := int64(l.network.Limits.Context)
	for length := have / 2; length >= graph.PageSize; length /= 2 {
		if short.Need > short.Free() && short.Need-stateBytes/have*(have-length) <= short.Free() {
			advice = fmt.Sprintf("add a worker, or lower --context from %d to %d", have, length)
			break
		}
	}
	return fmt.Errorf("the model %s does not fit: %w: %s", l.model.Path, err, advice)
}

func (l *loaded) close() {
	if l.stopEngine != nil {
		l.stopEngine()
	}
	l.connection.close()
	if l.model != nil {
		_ = l.model.Close() // it was only read
	}
}
