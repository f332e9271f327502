package cluster

import (
	"context"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/net/protocol"
)

// Worker is what a worker advertises. Release is its version of weft, and Draining
// means that it is leaving, so no new plan uses it.
type Worker struct {
	Name     string   `json:"name"`
	Address  string   `json:"address"`
	Release  string   `json:"release"`
	Draining bool     `json:"draining"`
	Devices  []Device `json:"devices"`
}

// Device is a worker's device. Its memory is what the worker's limit allows.
type Device struct {
	devices.Info
	// Bandwidth is the weight bytes that it read in a second, multiplying one row.
	Bandwidth float64 `json:"bytes_per_second"`
	// Operations is the arithmetic that it did in a second, multiplying many rows.
	Operations float64 `json:"operations_per_second"`
	// PeakBandwidth and PeakOperations are the same two figures for loops that only
	// read and only multiply 8-bit integers. [Cluster.Benchmark] sets them for CPUs.
	PeakBandwidth  float64 `json:"memory_bytes_per_second,omitempty"`
	PeakOperations float64 `json:"integer_operations_per_second,omitempty"`
}

// Workers returns the workers that answer, in the order that pins count them.
func (c *Cluster) Workers(ctx context.Context) ([]Worker, error) {
	return c.describe(ctx, protocol.Describe{Measure: true})
}

// Benchmark is [Cluster.Workers], with each device's peak rates measured now.
func (c *Cluster) Benchmark(ctx context.Context) ([]Worker, error) {
	return c.describe(ctx, protocol.Describe{Measure: true, Limits: true})
}

func (c *Cluster) describe(ctx context.Context, request protocol.Describe) ([]Worker, error) {
	var workers []Worker
	// One at a time, since local workers measure themselves when first asked.
	for _, p := range c.roster.living() {
		response, err := p.call(ctx, protocol.Request{Describe: &request})
		if isLoss(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		w := Worker{Name: p.name, Address: p.address, Release: p.welcome.Release, Draining: p.draining.Err() != nil}
		for _, d := range response.Devices {
			w.Devices = append(w.Devices, Device{
				Info: d.Info, Bandwidth: d.Bandwidth, Operations: d.Operations, PeakBandwidth: d.MemoryLimit, PeakOperations: d.MultiplyLimit,
			})
		}
		workers = append(workers, w)
	}
	return workers, context.Cause(c.ctx)
}
