package api

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/user"
)

const (
	metricPrefix = "weft_serve_"
	maxScrapes   = 4
)

type metrics struct {
	handler    http.Handler // shows every key's usage
	usage      usageByKey
	requests   *prometheus.CounterVec
	firstToken *prometheus.HistogramVec
}

func newMetrics(models *pool.Pool[*runner.Runner]) *metrics {
	m := &metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: metricPrefix + "requests_total", Help: "Requests that have ended.",
		}, []string{"route", "status"}),
		firstToken: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: metricPrefix + "first_token_seconds", Help: "From a request to its first token, with any load and any time in the queue.",
			Buckets: prometheus.ExponentialBuckets(0.01, 2, 15),
		}, []string{"model"}),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.requests, m.firstToken, modelCollector{models},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.usage.server, m.usage.byName = registry, map[string]*keyUsage{}
	m.handler = metricsHandler(registry, &m.usage)
	return m
}

func metricsHandler(sources ...prometheus.Gatherer) http.Handler {
	return promhttp.HandlerFor(prometheus.Gatherers(sources), promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

// counter returns what counts and logs a request at its end. It finds the key's counters
// now, since the name may belong to another key by then.
func (s *server) counter(route string, id user.ID, tokens *runner.Meter) func(status int) {
	var usage *keyUsage
	if id.Name != "" {
		usage = s.metrics.usage.of(id)
	}
	return func(status int) {
		s.metrics.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
		if usage != nil {
			usage.count(route, status, tokens)
		}
		s.Logger.Debug("request", "key", id.Name, "route", route, "status", status,
			"prompt_tokens", tokens.Prompt.Load(), "cached_tokens", tokens.Cached.Load(), "generated_tokens", tokens.Generated.Load())
	}
}

func (s *server) serveMetrics(w http.ResponseWriter, r *http.Request) error {
	holder, err := s.guard.check(r)
	if err != nil {
		return err
	}
	handler := s.metrics.handler
	if s.Keys != nil && !holder.Admin {
		handler = s.metrics.usage.of(holder.ID).handler
	}
	handler.ServeHTTP(w, r)
	return nil
}

// modelCollector reads each model's figures at a scrape. An engine's counters start again when its model is loaded again.
type modelCollector struct{ models *pool.Pool[*runner.Runner] }

func (c modelCollector) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

func (c modelCollector) Collect(out chan<- prometheus.Metric) {
	for _, m := range c.models.Status() {
		var stats schedule.Stats
		var loaded, copies, bytes, recoveries int64
		if m.Loaded {
			stats, loaded, bytes, recoveries = m.Instance.Stats(), 1, bytesOf(m.Instance), m.Instance.Recoveries()
			copies = int64(len(m.Instance.Copies()))
		}
		const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
		for _, f := range []struct {
			name  string
			kind  prometheus.ValueType
			value int64
			help  string
		}{
			{"model_loaded", gauge, loaded, "Whether the model is on the workers."},
			{"model_copies", gauge, copies, "Its copies there."},
			{"model_bytes", gauge, bytes, "The memory that they hold, with any mirrors."},
			{"model_loads_total", counter, m.Loads, "Times that it was loaded."},
			{"sequences_running", gauge, int64(stats.Running), "Slots in use."},
			{"sequences_waiting", gauge, int64(stats.Waiting + m.Waiting), "Those in the queue, or waiting for a load."},
			{"cache_tokens", gauge, int64(stats.Pages) * graph.PageSize, "The size of the attention cache."},
			{"cache_used_tokens", gauge, int64(stats.PagesUsed) * graph.PageSize, "The part of it that running sequences hold."},
			{"prompt_tokens_total", counter, stats.PromptTokens, "Prompt tokens computed, with replays."},
			{"cached_tokens_total", counter, stats.CachedTokens, "Prompt tokens found in the cache."},
			{"restored_tokens_total", counter, stats.RestoredTokens, "Those of them that came back from RAM or disk."},
			{"generated_tokens_total", counter, stats.GeneratedTokens, "Tokens generated."},
			{"guessed_tokens_total", counter, stats.Drafted, "Draft tokens checked."},
			{"accepted_tokens_total", counter, stats.Accepted, "Draft tokens that were right."},
			{"preemptions_total", counter, stats.Preemptions, "Times that a sequence gave up its slot to another."},
			{"recoveries_total", counter, recoveries, "Times that the model moved off a worker."},
		} {
			desc := prometheus.NewDesc(metricPrefix+f.name, f.help, nil, prometheus.Labels{"model": m.Name})
			out <- prometheus.MustNewConstMetric(desc, f.kind, float64(f.value))
		}
	}
}
