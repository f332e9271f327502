package worker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/protocol"
	"github.com/weft/weft/internal/quant"
	"github.com/weft/weft/rpc"
)

const (
	probeColumns = 4096
	probeBatch   = 64
	// A product of one row should outgrow the caches, unless it then takes too long.
	longestRead = 20 * time.Millisecond
	// One of many rows need only outgrow the overheads.
	longestBatch = 2 * time.Millisecond
	// Runs are many and short, so that on a busy machine some go undisturbed.
	probeRuns     = 9
	probeMaxBytes = 1200 << 20
	// On a CPU the probe is part of the process's peak memory, and must not exceed
	// what a small model needs.
	probeMaxHostBytes = 72 << 20
	// strainTime is long enough for workers that are told at once to overlap.
	strainTime = 80 * time.Millisecond
)

// speedProbe is a product whose time tells a device's speed.
type speedProbe struct {
	typ     graph.Type
	batch   int64
	longest time.Duration
}

func readProbe(t graph.Type) speedProbe { return speedProbe{t, 1, longestRead} }

var batchProbe = speedProbe{graph.Q8_0, probeBatch, longestBatch}

// rate is the weight bytes in a second with one row, and the operations with more.
func (p speedProbe) rate(rows int64, took time.Duration) float64 {
	perRow := 2 * probeColumns * p.batch
	if p.batch == 1 {
		perRow = p.typ.RowBytes(probeColumns)
	}
	return float64(rows*perRow) / max(took.Seconds(), 1e-6)
}

// probeBytes is the most weights to probe with, on a device with free bytes to give.
func probeBytes(info devices.Info, free int64) int64 {
	if info.Kind == "cpu" {
		return min(info.FreeMemory/4, free, probeMaxHostBytes)
	}
	return min(info.FreeMemory/4, free, probeMaxBytes)
}

// measure returns the best rate of a few runs, with weights of up to most bytes.
func (p speedProbe) measure(ctx context.Context, d devices.Device, most int64) (float64, error) {
	product, err := p.prepare(ctx, d, most)
	if err != nil {
		return 0, err
	}
	defer product.Free()
	times, err := product.time(ctx, probeRuns, 0)
	if err != nil {
		return 0, err
	}
	return p.rate(product.rows, times[0]), nil
}

// prepare loads the product, at a size that a small trial suggests.
func (p speedProbe) prepare(ctx context.Context, d devices.Device, most int64) (timedProduct, error) {
	const step, trialRows, trialRuns = 16, 128, 3
	mostRows := max(most/p.typ.RowBytes(probeColumns)/step*step, step)
	trial, err := p.load(d, min(trialRows, mostRows))
	if err != nil {
		return trial, err
	}
	times, err := trial.time(ctx, trialRuns, 0)
	if trial.Free(); err != nil {
		return trial, err
	}
	rows := trial.rows * int64(p.longest/max(times[0], 1))
	if d.Info().Kind != "cpu" {
		rows *= 64 // the trial was all overhead
	}
	return p.load(d, min(max(rows, trial.rows), mostRows))
}

type timedProduct struct {
	*devices.Loaded
	rows int64
}

func (p speedProbe) load(d devices.Device, rows int64) (timedProduct, error) {
	const patternRows = 16
	pattern := repeating(make([]byte, patternRows*p.typ.RowBytes(probeColumns)))
	quant.Random(p.typ, pattern, rand.New(rand.NewPCG(1, 1)), 1)
	b := graph.NewBuilder()
	w := b.Weight("w", pattern, p.typ, probeColumns, graph.Dim(rows))
	x := b.State("x", graph.F32, probeColumns, graph.Dim(p.batch))
	b.Output("y", b.MatMul(w, x).Slice(0, 0, 1))
	g, err := b.Build()
	if err != nil {
		return timedProduct{}, err
	}
	program, err := devices.Load(d, g)
	return timedProduct{program, rows}, err
}

// time runs the product at least so often and so long, and sorts the runs' times.
func (t timedProduct) time(ctx context.Context, runs int, period time.Duration) (times []time.Duration, err error) {
	for began := time.Now(); len(times) < runs || time.Since(began) < period; {
		start := time.Now()
		if _, err := t.Run(ctx, nil); err != nil {
			return nil, err
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times, nil
}

// rate measures the device, or recalls what it measured at earlier starts.
func (d *device) rate(ctx context.Context, hardware devices.Device, p speedProbe) float64 {
	if rate, ok := d.rates[p]; ok {
		return rate
	}
	info := hardware.Info()
	most := probeBytes(info, d.within(info).FreeMemory)
	key := fmt.Sprint(info.Name, info.Description, info.Tier, info.Threads, len(usableCores()), p, most>>24)
	rate, err := d.figures.Best(key, func() (float64, error) { return p.measure(ctx, hardware, most) })
	if err != nil {
		d.log.Warn("cannot measure a device's speed", "device", d.name, "error", d.noting(hardware, err))
		return 0
	}
	d.rates[p] = rate
	return rate
}

// limited is a device that can time its hardware with no kernel in the way.
type limited interface {
	Limits(ctx context.Context) (bytesPerSecond, operationsPerSecond float64, err error)
}

// speeds describes a device with the figures that r asks for, and those it has.
func (d *device) speeds(ctx context.Context, hardware devices.Device, r protocol.Describe) (out protocol.Device) {
	d.measuring.Lock()
	defer d.measuring.Unlock()
	if r.Measure {
		d.rate(ctx, hardware, readProbe(graph.Q8_0))
		d.rate(ctx, hardware, batchProbe)
	}
	multiplied := hardware.Info().Ops[graph.OpMatMul]
	for _, t := range r.Types {
		if slices.Contains(multiplied, t) && !slices.ContainsFunc(out.Rates, func(r protocol.Rate) bool { return r.Type == t }) {
			out.Rates = append(out.Rates, protocol.Rate{Type: t, Bandwidth: d.rate(ctx, hardware, readProbe(t))})
		}
	}
	if o, ok := hardware.(*opening); ok && r.Limits {
		if l, ok := o.Device.(limited); ok {
			var err error
			if out.MemoryLimit, out.MultiplyLimit, err = l.Limits(ctx); err != nil {
				d.log.Warn("cannot measure a device's limits", "device", d.name, "error", err)
			}
		}
	}
	out.Bandwidth, out.Operations = d.rates[readProbe(graph.Q8_0)], d.rates[batchProbe]
	return out
}

// serveStrain times a device's reading from the moment that the client says.
func (w *Worker) serveStrain(ctx context.Context, s *rpc.Stream, r *protocol.Strain) error {
	d, err := w.device(r.Device)
	if err != nil {
		return err
	}
	hardware, err := d.charge(0)
	if err != nil {
		return err
	}
	info, probe := hardware.Info(), readProbe(graph.Q8_0)
	most := max(probeBytes(info, d.within(info).FreeMemory), 0)
	if _, err := d.charge(most); err != nil {
		return err
	}
	defer d.refund(most)
	product, err := probe.prepare(ctx, hardware, most)
	if err != nil {
		return d.explain(hardware, err)
	}
	defer product.Free()
	if err := respond(s, protocol.Response{}); err != nil {
		return err
	}
	_ = s.SetReadDeadline(time.Now().Add(requestTimeout)) // fails only on a stream that is over
	if err := rpc.Receive(s, &struct{}{}); err != nil {
		return err
	}
	times, err := product.time(ctx, 1, strainTime)
	if err != nil {
		return d.explain(hardware, err)
	}
	// Not the best run, which may have had the memory to itself.
	return respond(s, protocol.Response{Devices: []protocol.Device{{Bandwidth: probe.rate(product.rows, times[len(times)/4])}}})
}

// repeating reads as its bytes, over and over.
type repeating []byte

func (r repeating) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		n += copy(p[n:], r[(offset+int64(n))%int64(len(r)):])
	}
	return n, nil
}
