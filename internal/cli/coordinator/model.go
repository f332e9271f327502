package coordinator

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/generate"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/split"
)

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
func prepare(ctx context.Context, cs cli.Cluster, ms cli.Model, out cli.Output, limits arch.Limits) (_ *loaded, err error) {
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

func (l *loaded) advise(err error) error { return adviseOnFit(l.model, l.network, l.moreMemory, err) }

const smallerWeights = "choose a smaller quantisation (--quantize makes one of an unquantised model)"

// adviseOnFit adds what to do about a model that does not fit.
func adviseOnFit(m *model.Model, network *arch.Network, moreMemory string, err error) error {
	short, ok := errors.AsType[*split.FitError](err)
	if !ok {
		return err
	}
	var stateBytes int64
	for _, n := range network.Graph.Nodes() {
		if n.Op() == graph.OpState {
			stateBytes += n.MaxBytes()
		}
	}
	advice := smallerWeights
	limits := network.Limits
	flag, have, least := "--context", int64(limits.Context), int64(graph.PageSize)
	if !network.Embeds() && limits.Pages() > arch.PagesFor(limits.Context) {
		flag, have, least = "--kv-tokens", int64(limits.CacheTokens), have
	}
	for length := have / 2; length >= least; length /= 2 {
		if short.Need > short.Free() && short.Need-stateBytes/have*(have-length) <= short.Free() {
			advice = fmt.Sprintf("lower %s from %d to %d", flag, have, length)
			break
		}
	}
	return fmt.Errorf("the model %s does not fit: %w: %s, or %s", m.Path, err, moreMemory, advice)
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
