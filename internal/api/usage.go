package api

import (
	"net/http"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/user"
)

// keyUsage is one key's counters. They have a registry of their own, so that no other key is shown them.
type keyUsage struct {
	id       user.ID
	registry *prometheus.Registry
	handler  http.Handler // serves the server's metrics and these

	requests                  *prometheus.CounterVec
	prompt, cached, generated prometheus.Counter
}

func newKeyUsage(id user.ID, server prometheus.Gatherer) *keyUsage {
	opts := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: metricPrefix + "key_" + name, Help: help, ConstLabels: prometheus.Labels{"key": id.Name}}
	}
	u := &keyUsage{
		id: id, registry: prometheus.NewRegistry(),
		requests:  prometheus.NewCounterVec(opts("requests_total", "A key's requests that have ended."), []string{"route", "status"}),
		prompt:    prometheus.NewCounter(opts("prompt_tokens_total", "The tokens of a key's prompts.")),
		cached:    prometheus.NewCounter(opts("cached_tokens_total", "Those of a key's prompt tokens that were found in the cache.")),
		generated: prometheus.NewCounter(opts("generated_tokens_total", "Tokens generated for a key.")),
	}
	u.registry.MustRegister(u.requests, u.prompt, u.cached, u.generated)
	u.handler = metricsHandler(server, u.registry)
	return u
}

func (u *keyUsage) count(route string, status int, tokens *runner.Meter) {
	u.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	u.prompt.Add(float64(tokens.Prompt.Load()))
	u.cached.Add(float64(tokens.Cached.Load()))
	u.generated.Add(float64(tokens.Generated.Load()))
}

// usageByKey gathers the counters of every key that has been used.
type usageByKey struct {
	server prometheus.Gatherer

	mu     sync.Mutex
	byName map[string]*keyUsage
}

// of starts from 0 when a name has passed to another key.
func (b *usageByKey) of(id user.ID) *keyUsage {
	b.mu.Lock()
	defer b.mu.Unlock()
	if u := b.byName[id.Name]; u == nil || u.id != id {
		b.byName[id.Name] = newKeyUsage(id, b.server)
	}
	return b.byName[id.Name]
}

func (b *usageByKey) Gather() ([]*dto.MetricFamily, error) {
	var all prometheus.Gatherers
	b.mu.Lock()
	for _, u := range b.byName {
		all = append(all, u.registry)
	}
	b.mu.Unlock()
	return all.Gather()
}
