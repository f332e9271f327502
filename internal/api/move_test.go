package api_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/split"
)

// holdAMove serves a model on one worker, and holds a move to a second in mid-load until release is called.
func holdAMove(t *testing.T) (r *rig, release func()) {
	s := newSite(t, 2, cluster.Config{Parallel: split.Layers, RebalanceAfter: 10 * time.Millisecond}, worker.Config{Private: true, Memory: 256 << 20})
	r = newRig(t, setup{Config: api.Config{Cluster: s.Cluster}})
	s.stopLast()
	eventually(t, "the worker is missed", func() bool { return len(s.Events()) == 1 })
	r.ok(textPath, greedy(2))
	held, released := make(chan struct{}), make(chan struct{})
	hold := func() { close(held); <-released }
	s.midLoad.Store(&hold)
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	s.restartLast()
	<-held
	return r, release
}

func TestStatusShowsAMoveWhileRequestsGoOn(t *testing.T) {
	r, release := holdAMove(t)
	before := r.ok(textPath, greedy(12)).Get("choices.0.text").Str
	move := r.model(0, "move")
	if r.model(0, "state").Str != "ready" || move.Get("workers").Raw != `["w1"]` || move.Get("done_bytes").Int() >= move.Get("total_bytes").Int() {
		t.Errorf("during the move, the model is %s", r.model(0, "@this"))
	}
	release()
	eventually(t, "it has moved", func() bool { return r.model(0, "moves").Int() == 1 && !r.model(0, "move").Exists() })
	if got := r.model(0, "[parts.#.worker,recoveries]").Raw + r.ok("/status", "").Get("events.#.kind").Raw; got != `[["w0","w1"],0]["lost","returned","took_share"]` {
		t.Errorf("after the move: %s", got)
	}
	if after := r.ok(textPath, greedy(12)).Get("choices.0.text").Str; after != before {
		t.Errorf("the answer went from %q to %q", before, after)
	}
}

func showsAMove(t *testing.T, browser context.Context) {
	r, release := holdAMove(t)
	b := visit(t, browser, r.url)
	b.sees(".move", "Moving layers to w1, since every worker")
	b.seesOnly("#state", "ready")
	release()
	b.sees("#news", "Worker w1 took a share of a model")
	b.sees("#models", "rebalanced 1 time")
}
