package worker

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/quant"
)

// speed is a device's rate at the two things that language models spend time on.
type speed struct {
	bandwidth  float64 // weight bytes a second, with one row
	operations float64 // a second, with many rows
}

const (
	probeColumns = 4096
	probeBatch   = 64
	// A product that takes this long has outgrown the caches and the overheads.
	probeTime     = 2 * time.Millisecond
	probeMaxBytes = 1200 << 20
	// On a CPU the probe is part of the process's peak memory, and must not exceed
	// what a small model needs.
	probeMaxHostBytes = 72 << 20
)

// measureSpeed times Q8_0 products of growing size, with weights of up to limit bytes.
func measureSpeed(ctx context.Context, d devices.Device, limit int64) (s speed, err error) {
	most := min(d.Info().FreeMemory/4, probeMaxBytes, limit)
	if d.Info().Kind == "cpu" {
		most = min(most, probeMaxHostBytes)
	}
	rowBytes := graph.Q8_0.RowBytes(probeColumns)
	const fewestRows = 16
	pattern := repeating(make([]byte, fewestRows*rowBytes))
	quant.Random(graph.Q8_0, pattern, rand.New(rand.NewPCG(1, 1)), 1)
	// rate returns the weight rows that are multiplied in a second.
	rate := func(batch int64) (float64, error) {
		for rows := int64(fewestRows); ; rows *= 4 {
			took, err := timeProduct(ctx, d, pattern, rows, batch)
			if err != nil || took >= probeTime || 4*rows*rowBytes > most {
				return float64(rows) / max(took.Seconds(), 1e-6), err
			}
		}
	}
	single, err := rate(1)
	if err != nil {
		return s, err
	}
	batched, err := rate(probeBatch)
	if err != nil {
		return s, err
	}
	return speed{single * float64(rowBytes), batched * 2 * probeColumns * probeBatch}, nil
}

// timeProduct returns the best of a few runs.
func timeProduct(ctx context.Context, d devices.Device, weights graph.Source, rows, batch int64) (time.Duration, error) {
	b := graph.NewBuilder()
	w := b.Weight("w", weights, graph.Q8_0, probeColumns, graph.Dim(rows))
	x := b.State("x", graph.F32, probeColumns, graph.Dim(batch))
	b.Output("y", b.MatMul(w, x).Slice(0, 0, 1))
	g, err := b.Build()
	if err != nil {
		return 0, err
	}
	program, err := devices.Load(d, g)
	if err != nil {
		return 0, err
	}
	defer program.Free()
	const runs = 4
	best := time.Hour
	for range runs {
		start := time.Now()
		if _, err := program.Run(ctx, nil); err != nil {
			return 0, err
		}
		best = min(best, time.Since(start))
	}
	return best, nil
}

// repeating reads as its bytes, over and over.
type repeating []byte

func (r repeating) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		n += copy(p[n:], r[(offset+int64(n))%int64(len(r)):])
	}
	return n, nil
}
