package monitor

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker"
)

func newRegistry(w *worker.Worker) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
			collectWorker(out, w)
			for _, d := range w.Devices() {
				collectDevice(out, d)
			}
		}),
	)
	return registry
}

// scrape takes the metrics of one request.
type scrape chan<- prometheus.Metric

func (s scrape) gauge(name, help string, value int64, labels prometheus.Labels) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

func (s scrape) counter(name, help string, value int64, labels prometheus.Labels) {
	s.add(prometheus.CounterValue, name, help, value, labels)
}

func (s scrape) add(kind prometheus.ValueType, name, help string, value int64, labels prometheus.Labels) {
	description := prometheus.NewDesc("weft_"+name, help, nil, labels)
	metric, err := prometheus.NewConstMetric(description, kind, float64(value))
	if err != nil {
		metric = prometheus.NewInvalidMetric(description, err)
	}
	s <- metric
}

func collectWorker(out scrape, w *worker.Worker) {
	stats := w.Stats()
	var draining int64
	if stats.Draining {
		draining = 1
	}
	out.gauge("worker_info", "The worker's name and versions.", 1,
		prometheus.Labels{"name": w.Name(), "release": protocol.Release(), "protocol": strconv.Itoa(protocol.Version)})
	out.gauge("draining", "1 while the worker hands its work over.", draining, nil)
	if members := w.Members(); members != nil {
		out.gauge("members", "Living workers that gossip lists, with this one.", int64(len(members.Members())), nil)
	}
	out.gauge("connections", "Open QUIC connections from others.", stats.Connections, nil)
	out.gauge("clients", "Coordinators that hold a lease.", stats.Clients, nil)
	out.gauge("plans", "Prepared plans.", stats.Plans, nil)
	out.gauge("buffers", "Buffers of weights and state.", stats.Buffers, nil)
	out.gauge("memory_used_bytes", "Memory that clients hold, on all devices.", stats.UsedBytes, nil)
	out.counter("runs_total", "Runs of a plan.", stats.Runs, nil)
	out.counter("run_failures_total", "Runs that failed.", stats.FailedRuns, nil)
	out.counter("cache_failures_total", "Weights that could not be cached.", stats.CacheFailures, nil)
	for source, bytes := range map[string]int64{"file": stats.FromFiles, "cache": stats.FromCache, "network": stats.FromNetwork, "peer": stats.FromPeers, "shared": stats.FromMemory} {
		out.counter("weights_loaded_bytes_total", "Weights loaded, by where they were found.", bytes, prometheus.Labels{"source": source})
	}
}

func collectDevice(out scrape, d protocol.Device) {
	device := prometheus.Labels{"device": d.Info.Name}
	out.gauge("device_info", "A device that works, with its kernels and model.", 1,
		prometheus.Labels{"device": d.Info.Name, "tier": d.Info.Tier, "model": d.Info.Description})
	out.gauge("device_memory_bytes", "Memory that clients may hold.", d.Info.Memory, device)
	out.gauge("device_memory_free_bytes", "Memory that clients may still take.", d.Info.FreeMemory, device)
	out.gauge("device_read_bytes_per_second", "Speed of reading weights, as timed at the start.", int64(d.Bandwidth), device)
}
