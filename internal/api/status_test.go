package api_test

import (
	"strings"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/split"
)

// memoryAddsUp waits until the models' parts and mirrors are what each worker says is taken. Its workers must have a limit of memory.
func (r *rig) memoryAddsUp(t *testing.T) {
	t.Helper()
	eventually(t, "the parts add up to the workers' own figures", func() bool {
		status, unexplained := r.ok("/status", ""), map[string]int64{}
		for _, w := range status.Get("workers").Array() {
			unexplained[w.Get("name").Str] = w.Get("devices.0.memory_bytes").Int() - w.Get("devices.0.free_memory_bytes").Int()
		}
		for _, p := range status.Get(`models.#.[parts,encoder_parts]|@flatten:{"deep":true}|#(lost==false)#`).Array() {
			for _, field := range []string{"weight_bytes", "state_bytes", "scratch_bytes"} {
				unexplained[p.Get("worker").Str] -= p.Get(field).Int()
			}
		}
		for _, share := range status.Get("models.#.mirrors|@flatten").Array() {
			unexplained[share.Get("worker").Str] -= share.Get("bytes").Int()
		}
		for _, bytes := range unexplained {
			if bytes < 0 || bytes > 4<<10 { // a worker pads its buffers
				return false
			}
		}
		return true
	})
}

func TestStatusFollowsAWorkerThatIsLostAndComesBack(t *testing.T) {
	s := newSite(t, 2, cluster.Config{Parallel: split.Layers}, worker.Config{Private: true, Memory: 256 << 20})
	r := newRig(t, setup{Config: api.Config{Cluster: s.Cluster, Models: []api.Model{seeingModel(t), tinyModel(t, "embed", "bert")}, Loading: withImages}})
	if got := r.ok("/status", "").Get(`models.#.[state,kind,reads_images]`).Raw; got != `[["unloaded","generation",true],["unloaded","embedding",false]]` {
		t.Errorf("before any load, the models are %s", got)
	}
	r.ok(textPath, greedy(2))
	r.memoryAddsUp(t)
	if got := r.model(0, "mirrors.#.worker").Raw; got != `["w0","w1"]` {
		t.Errorf("the mirrors are on %s", got)
	}

	want := func(events, state, lost string) {
		t.Helper()
		eventually(t, "the events are "+events, func() bool { return r.ok("/status", "").Get("events.#.kind").Raw == events })
		if got := r.model(0, "state").Str + " " + r.model(0, `parts.#(lost==true)#.worker`).Raw; got != state+" "+lost {
			t.Errorf("after %s, the model is %s, want %s %s", events, got, state, lost)
		}
		r.memoryAddsUp(t)
	}
	s.stopLast()
	want(`["lost"]`, "interrupted", `["w1"]`)
	s.restartLast()
	want(`["lost","returned"]`, "interrupted", `["w1"]`)
	r.ok(textPath, greedy(2))
	want(`["lost","returned"]`, "ready", `[]`)
}

func TestAModelThatWaitsForAWorkerIsRecovering(t *testing.T) {
	s := newSite(t, 1, cluster.Config{Wait: patience}, worker.Config{Private: true})
	r := newRig(t, setup{Config: api.Config{Cluster: s.Cluster}})
	r.ok(textPath, greedy(2))
	s.stopLast()
	answer := r.stream(textPath, greedy(2, streamed))
	eventually(t, "it is recovering", func() bool { return r.model(0, "state").Str == "recovering" })
	s.restartLast()
	if answer.rest("choices.0.text"); !answer.done || r.model(0, "state").Str != "ready" {
		t.Errorf("done is %t, and the model is %s", answer.done, r.model(0, "state"))
	}
}

func TestStatusHasNothingOfARequest(t *testing.T) {
	r := newRig(t, setup{})
	r.gate.broken.Store(true)
	r.call(chatPath, `{"user":"secret","max_tokens":1,"messages":[{"role":"user","content":"secret"}]}`)
	eventually(t, "the failure is told", func() bool { return r.model(0, "error").Exists() })
	if text := r.ok("/status", "").text; strings.Contains(text, "secret") {
		t.Errorf("got %s", text)
	}
}
