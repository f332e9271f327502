package cpu

import (
	"context"
	"slices"
	"time"

	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/devices/cpu/internal/pool"
	"github.com/weft/weft/devices/cpu/internal/tier"
)

const (
	probeBytes = 256 << 20 // more than the caches of most processors
	probeUnit  = 1 << 20   // bytes or products
	probeTime  = 80 * time.Millisecond
	unitCost   = 50e3 // a guess at nanoseconds for a unit
)

// Limits measures what bounds the device, on all its threads: the bytes that it
// reads from memory in a second, and its operations on 8-bit integers, counting a
// multiplication and an addition as two. It takes 256 MiB for a fraction of a
// second, and holds up runs meanwhile.
func (d *Device) Limits(ctx context.Context) (bytesPerSecond, operationsPerSecond float64, err error) {
	memory, err := d.Alloc(probeBytes)
	if err != nil {
		return 0, 0, err
	}
	defer memory.Free()
	if err := d.turns.take(ctx); err != nil {
		return 0, 0, err
	}
	defer d.turns.give()

	const units = probeBytes / probeUnit
	data := memory.(*buffer).data
	if err := d.pool.Run(ctx, touching(data), units, unitCost); err != nil {
		return 0, 0, err
	}
	if bytesPerSecond, err = d.rate(ctx, reading(data), units); err != nil {
		return 0, 0, err
	}
	products, err := d.rate(ctx, multiplying(d.tier), 32*len(d.scratch))
	return bytesPerSecond, 2 * products, err
}

// rate is the bytes or products a second in the median pass of a task.
func (d *Device) rate(ctx context.Context, task pool.Task, units int) (float64, error) {
	var rates []float64
	for begun := time.Now(); time.Since(begun) < probeTime; {
		start := time.Now()
		if err := d.pool.Run(ctx, task, units, unitCost); err != nil {
			return 0, err
		}
		rates = append(rates, float64(units)*probeUnit/max(time.Since(start), time.Microsecond).Seconds())
	}
	slices.Sort(rates)
	return rates[len(rates)/2], nil
}

// touching gives each page memory of its own. Untouched pages all read from one.
type touching []byte

func (t touching) Do(_, from, to int) {
	const page = 4096
	for at := from * probeUnit; at < to*probeUnit; at += page {
		t[at] = 1
	}
}

type reading []byte

func (r reading) Do(_, from, to int) { matmul.ReadLimit(r[from*probeUnit : to*probeUnit]) }

type multiplying tier.Tier

func (m multiplying) Do(_, from, to int) { matmul.MultiplyLimit(tier.Tier(m), (to-from)*probeUnit) }
