package schedule

import (
	"context"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

// Program runs a network's graph, on a cluster or on one device.
type Program interface {
	Run(ctx context.Context, inputs map[string]graph.Data) ([]graph.Data, error)
}

// pending is a run that has started. See [cluster.Run].
type pending interface {
	Wait() ([]graph.Data, error)
	Abandon()
}

// deferred is a run that is computed when it is waited for.
type deferred func() ([]graph.Data, error)

func (d deferred) Wait() ([]graph.Data, error) { return d() }
func (deferred) Abandon()                      {}

// pipeline takes several runs at once. They must be waited for in order.
type pipeline interface {
	start(ctx context.Context, inputs map[string]graph.Data) pending
	// depth is how many runs it takes to keep every stage busy.
	depth() int
}

func pipelineOf(program Program) pipeline {
	switch p := program.(type) {
	case pipeline:
		return p
	case *cluster.Program:
		return clusterPipeline{p}
	}
	return singleStage{program}
}

type clusterPipeline struct{ program *cluster.Program }

func (c clusterPipeline) depth() int { return c.program.Depth() }

func (c clusterPipeline) start(ctx context.Context, inputs map[string]graph.Data) pending {
	return c.program.Start(ctx, inputs)
}

type singleStage struct{ program Program }

func (singleStage) depth() int { return 1 }

func (s singleStage) start(ctx context.Context, inputs map[string]graph.Data) pending {
	return deferred(func() ([]graph.Data, error) { return s.program.Run(ctx, inputs) })
}
