package worker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/host"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

const (
	probeColumns = 4096
	probeBatch   = 64
	// A product of one row should outgrow the caches, unless it then takes too long.
	longestRead = 20 * time.Millisecond
	// One of many rows need only outgrow the overheads.
	longestBatch = 2 * time.Millisecond
	// The weights are timed in pieces that take about this long, so that on a busy
	// machine most go undisturbed.
	pieceTime     = 400 * time.Microsecond
	probeRounds   = 3
	probeMaxBytes = 1200 << 20
	// On a CPU the probe is part of the process's peak memory, and must not exceed
	// what a small model needs.
	probeMaxHostBytes = 72 << 20
	// For a large model it doubles until it passes this, so that it outgrows any cache.
	probeMostAskedBytes = 256 << 20
	// readTime outlasts a burst of other work, and is long enough for workers that
	// are told at once to overlap.
	readTime = 80 * time.Millisecond
)

// speedProbe is a product whose time tells a device's speed.
type speedProbe struct {
	typ     graph.Type
	batch   int64
	longest time.Duration
	bytes   int64 // the most on a CPU
}

// readProbe reads about as much as a client's model does, so that the caches help it as little.
func readProbe(t graph.Type, modelBytes int64) speedProbe {
	bytes := int64(probeMaxHostBytes)
	for 2*bytes <= modelBytes && bytes < probeMostAskedBytes {
		bytes *= 2
	}
	return speedProbe{t, 1, longestRead, bytes}
}

var batchProbe = speedProbe{graph.Q8_0, probeBatch, longestBatch, probeMaxHostBytes}

// rate is the weight bytes in a second with one row, and the operations with more.
func (p speedProbe) rate(rows int64, took time.Duration) float64 {
	perRow := 2 * probeColumns * p.batch
	if p.batch == 1 {
		perRow = p.typ.RowBytes(probeColumns)
	}
	return float64(rows*perRow) / max(took.Seconds(), 1e-6)
}

// probeBytes is the most weights to probe with, on a device with free bytes to give.
func (p speedProbe) probeBytes(info devices.Info, free int64) int64 {
	if info.Kind == "cpu" {
		return min(info.FreeMemory/4, free, p.bytes)
	}
	return min(info.FreeMemory/4, free, probeMaxBytes)
}

// measure returns the rate with weights of up to most bytes.
func (p speedProbe) measure(ctx context.Context, d devices.Device, most int64) (float64, error) {
	product, err := p.prepare(ctx, d, most)
	if err != nil {
		return 0, err
	}
	defer product.free()
	var period time.Duration
	if len(product.pieces) > 1 {
		period = readTime
	}
	took, err := product.time(ctx, period)
	return p.rate(product.rows, took), err
}

// prepare loads the product, at a size that a small trial suggests.
func (p speedProbe) prepare(ctx context.Context, d devices.Device, most int64) (timedProduct, error) {
	const step, trialRows = 16, 128
	mostRows := max(most/p.typ.RowBytes(probeColumns), step)
	trial, err := p.loadPieces(d, min(trialRows, mostRows), 1)
	if err != nil {
		return trial, err
	}
	took, err := trial.time(ctx, 0)
	if trial.free(); err != nil {
		return trial, err
	}
	rowsIn := func(period time.Duration) int64 {
		return min(max(trial.rows*int64(period)/int64(max(took, 1)), trial.rows), mostRows) / step * step
	}
	if d.Info().Kind != "cpu" { // the trial was all overhead, and nothing disturbs a run
		return p.loadPieces(d, rowsIn(64*p.longest), 1)
	}
	if p.batch > 1 {
		return p.loadPieces(d, rowsIn(p.longest), 1)
	}
	// The trial was too small to keep many threads busy.
	rows := rowsIn(pieceTime * time.Duration(1+d.Info().Threads/4))
	return p.loadPieces(d, rows, max(rowsIn(p.longest)/rows, 1))
}

// timedProduct is pieces of equal size, which push each other out of the caches.
type timedProduct struct {
	pieces []*devices.Loaded
	rows   int64 // of each
}

func (t timedProduct) free() {
	for _, piece := range t.pieces {
		piece.Free()
	}
}

func (p speedProbe) loadPieces(d devices.Device, rows, count int64) (timedProduct, error) {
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
	product := timedProduct{rows: rows}
	for range count {
		piece, err := devices.Load(d, g)
		if err != nil {
			product.free()
			return timedProduct{}, err
		}
		product.pieces = append(product.pieces, piece)
	}
	return product, nil
}

// time runs the pieces in turn for a few rounds, and at least for a period, and
// returns what one usually takes.
func (t timedProduct) time(ctx context.Context, period time.Duration) (time.Duration, error) {
	var times []time.Duration
	for began := time.Now(); len(times) < probeRounds*len(t.pieces) || time.Since(began) < period; {
		start := time.Now()
		if _, err := t.pieces[len(times)%len(t.pieces)].Run(ctx, nil); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
	}
	return undisturbedMean(times), nil
}

// undisturbedMean leaves out the times in which other work took the core. The rest
// all count, since a token meets slow memory as often as fast.
func undisturbedMean(times []time.Duration) time.Duration {
	slices.Sort(times)
	count, _ := slices.BinarySearch(times, 2*times[len(times)/4]+1)
	var sum time.Duration
	for _, took := range times[:count] {
		sum += took
	}
	return sum / time.Duration(count)
}

// rate measures the device, or recalls what it measured at earlier starts.
func (d *device) rate(ctx context.Context, hardware devices.Device, p speedProbe) float64 {
	if rate, ok := d.rates[p]; ok {
		return rate
	}
	info := hardware.Info()
	most := p.probeBytes(info, d.within(info).FreeMemory)
	key := fmt.Sprint(info.Name, info.Description, info.Tier, info.Threads, len(host.UsableCores()), p, most>>24)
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
		d.rate(ctx, hardware, readProbe(graph.Q8_0, 0))
		d.rate(ctx, hardware, batchProbe)
	}
	multiplied := hardware.Info().Ops[graph.OpMatMul]
	for _, t := range r.Types {
		if slices.Contains(multiplied, t) && !slices.ContainsFunc(out.Rates, func(r protocol.Rate) bool { return r.Type == t }) {
			out.Rates = append(out.Rates, protocol.Rate{Type: t, Bandwidth: d.rate(ctx, hardware, readProbe(t, r.ModelBytes))})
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
	out.Bandwidth, out.Operations = d.rates[readProbe(graph.Q8_0, 0)], d.rates[batchProbe]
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
	info, probe := hardware.Info(), readProbe(graph.Q8_0, r.ModelBytes)
	// A probe is over in a moment, so it is not charged: a plan made meanwhile would find no
	// room for its model. Only other probes make way for it.
	d.measuring.Lock()
	most := max(probe.probeBytes(info, d.within(info).FreeMemory-d.straining.Load()), 0)
	d.straining.Add(most)
	d.measuring.Unlock()
	defer d.straining.Add(-most)
	product, err := probe.prepare(ctx, hardware, most)
	if err != nil {
		return d.explain(hardware, err)
	}
	defer product.free()
	if err := respond(s, protocol.Response{}); err != nil {
		return err
	}
	_ = s.SetReadDeadline(time.Now().Add(requestTimeout)) // fails only on a stream that is over
	if err := rpc.Receive(s, &struct{}{}); err != nil {
		return err
	}
	took, err := product.time(ctx, readTime)
	if err != nil {
		return d.explain(hardware, err)
	}
	return respond(s, protocol.Response{Devices: []protocol.Device{{Bandwidth: probe.rate(product.rows, took)}}})
}

// repeating reads as its bytes, over and over.
type repeating []byte

func (r repeating) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		n += copy(p[n:], r[(offset+int64(n))%int64(len(r)):])
	}
	return n, nil
}
