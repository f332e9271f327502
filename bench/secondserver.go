package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
)

// secondServer measures a worker's memory with one server and then two, all with
// default settings. It then kills the first, and requires the same answer of the second.
func secondServer(ctx context.Context, r rig) (_ []comparison, err error) {
	var running servers
	defer running.stop(&err)
	address, err := freeAddress(ctx)
	if err != nil {
		return nil, err
	}
	seed, err := r.startCluster(ctx, &running, host{cores: r.cores, flags: []string{"--cache-size", "0", "--http", address}})
	if err != nil {
		return nil, err
	}
	monitor := endpoint{name: "the worker", url: "http://" + address}
	q := question{Prompt: randomPrompt(rand.New(rand.NewPCG(1, 1)), 64), MaxTokens: 8}
	var last endpoint
	var first reply
	var reserved, resident []float64
	for i := range 2 {
		last, err = startEndpoint(ctx, &running, "server "+strconv.Itoa(i+1), func(address string) *exec.Cmd {
			return pinned(ctx, r.cores, r.coordinator(), "serve", "--listen", address, "--model", r.model, "--join", seed, "--cache-dir", r.memoDir())
		})
		if err != nil {
			return nil, err
		}
		answer, errAnswer := last.ask(ctx, q)
		used, errUsed := monitor.metric(ctx, "weft_memory_used_bytes")
		peak, errPeak := memoryOf("VmHWM", running.cmds[0])
		if err := errors.Join(errAnswer, errUsed, errPeak); err != nil {
			return nil, err
		}
		if i == 0 {
			first = answer
		}
		log.Printf("with %s, the worker has reserved %.0f MB, and %d MB are resident", last.name, used/1e6, peak/1e6)
		reserved, resident = append(reserved, used/1e6), append(resident, float64(peak)/1e6)
	}
	if err := running.cmds[1].Process.Kill(); err != nil {
		return nil, err
	}
	err = await(ctx, func() error {
		if clients, err := monitor.metric(ctx, "weft_clients"); err != nil || clients > 1 {
			return errors.Join(err, errors.New("the killed server still has its lease"))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if answer, err := last.ask(ctx, q); err != nil || answer.text != first.text {
		return nil, errors.Join(err, fmt.Errorf("the second server answers %q, and the first answered %q", answer.text, first.text))
	}
	return []comparison{
		{Figure: "worker's reserved memory, MB", Against: "one server", Samples: reserved[1:], References: reserved[:1], Target: 1.25},
		{Figure: "worker's peak resident memory, MB", Against: "one server", Samples: resident[1:], References: resident[:1], Target: 1.25},
	}, nil
}

// metric reads a Prometheus metric that has no labels.
func (e endpoint) metric(ctx context.Context, name string) (float64, error) {
	body, err := e.call(ctx, http.MethodGet, "/metrics", nil)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	text, err := io.ReadAll(body)
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, errors.Join(err, fmt.Errorf("%s has no metric %s", e.name, name))
}
