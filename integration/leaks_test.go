//go:build integration && linux

package integration

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	workerHTTP = "127.0.0.1:7421"

	goroutines  = "go_goroutines"
	descriptors = "process_open_fds"
	leases      = "weft_clients"
)

// metrics are a program's figures that have no labels.
type metrics map[string]float64

func (h *host) scrape(url string) metrics {
	t := h.lab.t
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url+"/metrics", nil)
	must(t, err)
	client := h.web()
	client.Timeout = hangAfter
	response, err := client.Do(request)
	must(t, err)
	defer response.Body.Close()
	figures := metrics{}
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		name, text, _ := strings.Cut(lines.Text(), " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			figures[name] = value
		}
	}
	return figures
}

// settle waits until a program's figures are within limits, and returns them. A lease or a
// connection that was cut off takes some seconds to expire.
func (p *process) settle(url string, limits metrics) metrics {
	t := p.host.lab.t
	t.Helper()
	for deadline := time.Now().Add(hangAfter); ; time.Sleep(100 * time.Millisecond) {
		figures := p.host.scrape(url)
		var excess []string
		for name, limit := range limits {
			if value, known := figures[name]; !known {
				t.Fatalf("%s has no metric %s", p.host.name, name)
			} else if value > limit {
				excess = append(excess, fmt.Sprintf("%s is %v, and should be at most %v", name, value, limit))
			}
		}
		if len(excess) == 0 {
			return figures
		} else if time.Now().After(deadline) {
			p.hung("stop leaking (" + strings.Join(excess, "; ") + ")")
		}
	}
}

// unload has a server free its models, and keep its leases.
func (h *host) unload() {
	t := h.lab.t
	for _, model := range servedModels {
		body, err := h.post(t.Context(), "/api/generate", fmt.Appendf(nil, `{"model":%q,"keep_alive":0}`, model))
		must(t, err)
		_, err = io.Copy(io.Discard, body)
		must(t, err)
		must(t, body.Close())
	}
}

// atRest is the most goroutines and descriptors that a worker and a server have with nothing loaded.
type atRest struct{ worker, server metrics }

// rest unloads every model, and waits until the workers hold nothing but the servers' leases,
// and no program has more than before. It returns what they have then.
func (x *storm) rest(before atRest) atRest {
	for _, s := range x.servers {
		s.host.unload()
	}
	now := atRest{metrics{}, metrics{}}
	settle := func(p *process, url string, limits, before, now metrics) {
		const slack = 2 // for a scrape and a gossip exchange
		for name, value := range before {
			limits[name] = value + slack
		}
		figures := p.settle(url, limits)
		for _, name := range []string{goroutines, descriptors} {
			now[name] = max(now[name], figures[name])
		}
	}
	for _, h := range x.workers {
		empty := metrics{leases: float64(len(x.servers)), "weft_plans": 0, "weft_buffers": 0, "weft_memory_used_bytes": 0}
		settle(h.worker, "http://"+workerHTTP, empty, before.worker, now.worker)
	}
	for _, s := range x.servers {
		settle(s.current().process, apiURL, metrics{}, before.server, now.server)
	}
	return now
}
