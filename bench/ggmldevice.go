package main

import (
	"context"
	"math/rand/v2"
	"path/filepath"
)

// ggmlDevice times decoding on ggml's CPU back end: a worker that has started ggml's
// rpc-server, against llama.cpp over the same program.
func ggmlDevice(ctx context.Context, r rig, long bool) (_ []comparison, err error) {
	var running servers
	defer running.stop(&err)
	tokens, figure := 64, decodeFigure
	if long {
		tokens, figure = longPrompt, longFigure
	}
	prompt, hosts := randomPrompt(rand.New(rand.NewPCG(3, 0)), tokens), r.sharing(1)
	hosts[0].flags = []string{"--devices", "ggml:CPU", "--ggml-server", filepath.Join(r.peer.bin, "ggml-rpc-server")}
	ours, err := r.serveWeft(ctx, &running, arrangement{name: "weft", hosts: hosts, parallel: "layers", context: tokens + shortContext})
	if err != nil {
		return nil, err
	}
	endpoints := []endpoint{ours.endpoint}
	for _, flash := range []string{"on", "off"} {
		peer, err := r.serveLlama(ctx, &running, r.peer.bin, arrangement{
			name: llamaName + " over an rpc-server, flash attention " + flash, hosts: hosts, context: tokens + shortContext,
			flags: []string{"-fa", flash, "--slot-save-path", r.modelDir + "/"},
		})
		if err == nil && long {
			err = r.fill(ctx, peer, prompt, "flash-"+flash)
		}
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, peer)
	}
	decoded, err := againstFastest(ctx, r.rounds, 0.9, figure, prompt, endpoints)
	return []comparison{decoded}, err
}
