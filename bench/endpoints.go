package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
)

// An arrangement is how an endpoint is to be set up.
type arrangement struct {
	name     string
	hosts    []host
	parallel string // weft's; auto may leave hosts unused
	slots    int    // requests at once; 0 is 1
	context  int
	flags    []string
	devices  string      // if set, those of weft's local worker
	group    memoryGroup // if set, it holds the server, which must have no hosts
}

// A weftEndpoint also has what `coordinator plan` predicted of it.
type weftEndpoint struct {
	endpoint
	predicted float64
}

// serveWeft starts a cluster and `coordinator serve` on it, with speculation off.
func (r rig) serveWeft(ctx context.Context, running *servers, a arrangement) (e weftEndpoint, err error) {
	own := weft{r.bin, filepath.Join(r.scratch, strconv.Itoa(len(running.cmds)))}
	hosts := slices.Clone(a.hosts)
	for i := range hosts {
		hosts[i].flags = append([]string{"--cache-size", "0"}, hosts[i].flags...)
	}
	seed, err := own.startCluster(ctx, running, hosts...)
	if err != nil {
		return e, err
	}
	workers := "--join=" + seed
	if len(hosts) == 0 {
		workers = "--local=1"
	}
	shared := []string{"--model", r.model, workers, "--parallel", a.parallel, "--cache-dir", r.memoDir(), "--context", strconv.Itoa(a.context)}
	if a.devices != "" {
		shared = append(shared, "--devices", a.devices)
	}
	if a.parallel != "auto" {
		shared = append(shared, "--spread")
	}
	shared = append(shared, "--slots", strconv.Itoa(max(a.slots, 1)))
	out, err := output(a.group.hold(pinned(ctx, r.cores, r.coordinator(), append([]string{"plan", "--json"}, shared...)...)))
	if err != nil {
		return e, err
	}
	var plan struct {
		Predicted float64 `json:"predicted_decode_tokens_per_second"`
		Parallel  string
		Devices   []struct{ Worker string }
	}
	if err := json.Unmarshal(out, &plan); err != nil || plan.Predicted == 0 {
		return e, fmt.Errorf("coordinator plan predicted no rate:\n%s", tail(out))
	}
	log.Printf("%s: planned by %s on %v", a.name, plan.Parallel, plan.Devices)
	e.predicted = plan.Predicted
	e.endpoint, err = startEndpoint(ctx, running, a.name, func(address string) *exec.Cmd {
		// Prefixes stay in RAM, or one server would resume from what another computed.
		own := []string{"serve", "--listen", address, "--draft", "0", "--prefix-cache", "512MiB"}
		return a.group.hold(pinned(ctx, r.cores, r.coordinator(), slices.Concat(own, shared, a.flags)...))
	})
	return e, err
}

// serveLlama starts the llama-server in bin: over an rpc-server on each host or, with none, computing itself.
func (r rig) serveLlama(ctx context.Context, running *servers, bin string, a arrangement) (endpoint, error) {
	slots := max(a.slots, 1)
	args := append([]string{"-m", r.model, "-np", strconv.Itoa(slots), "-c", strconv.Itoa(slots * a.context)}, a.flags...)
	if len(a.hosts) == 0 {
		args = append(args, "-t", strconv.Itoa(len(r.cores)))
	} else {
		addresses, err := r.peer.startServers(ctx, running, a.hosts)
		if err != nil {
			return endpoint{}, err
		}
		args = append(args, "-t", "1", "-ngl", "999", "--rpc", addresses, "-fit", "off", "--cache-ram", "0")
	}
	return startEndpoint(ctx, running, a.name, func(address string) *exec.Cmd {
		host, port, _ := net.SplitHostPort(address) // the address is our own
		return a.group.hold(pinned(ctx, r.cores, filepath.Join(bin, "llama-server"), append(args, "--host", host, "--port", port)...))
	})
}

// startEndpoint returns once the server has given a first answer.
func startEndpoint(ctx context.Context, running *servers, name string, command func(address string) *exec.Cmd) (endpoint, error) {
	address, err := freeAddress(ctx)
	if err != nil {
		return endpoint{}, err
	}
	if err := running.start(command(address)); err != nil {
		return endpoint{}, err
	}
	e := endpoint{name: name, url: "http://" + address}
	err = await(ctx, func() error {
		list, err := e.call(ctx, http.MethodGet, "/v1/models", nil)
		if err != nil {
			return err
		}
		defer list.Close()
		var models struct{ Data []struct{ ID string } }
		if err := json.NewDecoder(list).Decode(&models); err != nil || len(models.Data) == 0 {
			return fmt.Errorf("%s lists no model", name)
		}
		e.model = models.Data[0].ID
		_, err = e.ask(ctx, question{Prompt: randomPrompt(rand.New(rand.NewPCG(0, 0)), 4), MaxTokens: 4})
		return err
	})
	return e, err
}

// A probe measures one figure of an endpoint.
type probe struct {
	name    string
	measure func() (float64, error)
}

// probeInTurns returns each probe's figures, round by round.
func probeInTurns(rounds int, probes ...probe) ([][]float64, error) {
	figures := make([][]float64, len(probes))
	steps := make([]func() error, len(probes))
	for i, p := range probes {
		steps[i] = func() error {
			figure, err := p.measure()
			log.Printf("%s: %.4g", p.name, figure)
			figures[i] = append(figures[i], figure)
			return err
		}
	}
	return figures, takeTurns(rounds, steps...)
}

const decodeSteps = 32

// decodeRates has the endpoints answer one prompt, which they then have in their caches.
func decodeRates(ctx context.Context, rounds int, prompt []int32, endpoints ...endpoint) ([][]float64, error) {
	var probes []probe
	for _, e := range endpoints {
		probes = append(probes, probe{e.name, func() (float64, error) {
			r, err := e.ask(ctx, question{Prompt: prompt, MaxTokens: 1 + decodeSteps})
			return r.decodeRate(), err
		}})
	}
	return probeInTurns(rounds, probes...)
}

const decodeFigure = "decode, tokens/s"

func atLeast(target float64, figure string, ours []float64, against string, theirs []float64) comparison {
	return comparison{Figure: figure, Against: against, Samples: ours, References: theirs, Target: target, AtLeast: true}
}

// predictionError holds plan's figure to within a fifth of what was measured.
func (e weftEndpoint) predictionError(measured []float64) comparison {
	rate := median(measured)
	log.Printf("%s: predicted %.1f, measured %.1f", e.name, e.predicted, rate)
	return comparison{
		Figure: "error of plan's rate, tokens/s", Against: "measured, " + e.name, Target: 0.2,
		Samples: []float64{max(e.predicted-rate, rate-e.predicted)}, References: []float64{rate},
	}
}
