package cluster_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

func TestARemoteProgramRunsOverPlacedTensorsAndOutlivesABadRun(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, workers := t.Context(), startWorkers(t, 2, 1)
	remotes, err := join(t, workers...).Remotes(ctx)
	check(err)
	remote := remotes[1]
	defer remote.Close()
	buffer, err := remote.Alloc(ctx, 64)
	check(err)
	check(buffer.WriteWeight(ctx, 32, graph.Floats([]float32{1, 2, 3, 4}).Bytes))
	check(buffer.Fill(ctx, 44, 4, 0))
	if buffer.Fill(ctx, 60, 8, 0) == nil || buffer.WriteWeight(ctx, -1, []byte{1}) == nil {
		t.Error("a write outside the buffer passed")
	}

	b := graph.NewBuilder()
	b.Output("row", b.Weight("table", nil, graph.F32, 2, 2).GetRows(b.Input("index", graph.I32, 1)))
	g, err := b.Build()
	check(err)
	program, err := remote.Prepare(ctx, g, map[string]cluster.RemotePlacement{"table": {Buffer: buffer, Offset: 32}})
	check(err)
	row := func(ctx context.Context, index int32) ([]graph.Data, error) {
		return program.Run(ctx, cluster.Inputs{"index": graph.Ints([]int32{index})})
	}
	if _, err := row(ctx, 2); !errors.Is(err, devices.ErrIndex) {
		t.Errorf("a bad index gave %v", err)
	}
	out, err := row(ctx, 1)
	check(err)
	if got := out[0].Floats(); !slices.Equal(got, []float32{3, 0}) || remote.String() != "w1/cpu" {
		t.Errorf("%s gave %v", remote, got)
	}

	program.Free()
	buffer.Free()
	if _, err := row(ctx, 1); !errors.Is(err, cluster.ErrClosed) || workers[1].Stats().UsedBytes != 0 {
		t.Errorf("once freed it gives %v, and the worker holds %d bytes", err, workers[1].Stats().UsedBytes)
	}
}
