package api_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft/internal/api"
)

func oneSlot(queue int) (s setup) {
	s.Loading.Limits.Sequences, s.Queue = 1, queue
	return s
}

// midStream returns a greedy stream that the gate has stopped after its first tokens, its text so far, and all that it should be.
func (r *rig) midStream() (stream *eventStream, first, want string) {
	want = r.ok(textPath, greedy(40)).Get("choices.0.text").Str
	r.gate.passes.Store(5)
	stream = r.stream(textPath, greedy(40, streamed))
	event, _ := stream.next()
	return stream, event.Get("choices.0.text").Str, want
}

func TestALostWorkerIsOnlyAPause(t *testing.T) {
	r := newRig(t, setup{})
	stream, first, want := r.midStream()
	r.kill()
	if got := first + stream.rest("choices.0.text"); got != want || !stream.done {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := r.model(0, "[recoveries,parts.#.layers]").Raw; got != "[1,[[[0,3]]]]" {
		t.Errorf("want one recovery, and every layer on the survivor: %s", got)
	}
}

func TestAFullQueueAnswers429UntilAClientHangsUp(t *testing.T) {
	r := newRig(t, oneSlot(1))
	running, _, want := r.midStream()
	queued := r.stream(textPath, greedy(40, streamed))
	if got := r.call(textPath, greedy(1)); got.status != http.StatusTooManyRequests || got.header.Get("Retry-After") == "" || got.Get("error.type").Str != "rate_limit_error" {
		t.Fatalf("got %d %v %s", got.status, got.header, got.text)
	}
	// The gate is still shut, so nothing but the hang-up can free the place.
	must(t, running.Close())
	eventually(t, "the place is free", func() bool { return r.model(0, "active").Int()+r.model(0, "waiting").Int() == 1 })
	r.gate.open()
	if got := queued.rest("choices.0.text"); got != want {
		t.Errorf("the queued request got %q, want %q", got, want)
	}
}

func TestConcurrentClientsGetWhatEachWouldAlone(t *testing.T) {
	r := newRig(t, setup{Config: api.Config{Queue: 16}})
	var bodies []string
	var streams []*eventStream
	for i := range 24 {
		bodies = append(bodies, `{"stream":true,"seed":3,"max_tokens":12,"prompt":"`+strings.Repeat("so ", 1+5*i)+`"}`)
		streams = append(streams, r.stream(textPath, bodies[i]))
	}
	var together []string
	for _, s := range streams {
		together = append(together, s.rest("choices.0.text"))
	}
	for i, body := range bodies {
		if alone := r.stream(textPath, body).rest("choices.0.text"); alone == "" || alone != together[i] {
			t.Errorf("client %d got %q, and alone %q", i, together[i], alone)
		}
	}
}

func TestAClientThatDoesNotReadHoldsNothing(t *testing.T) {
	// Each chunk has the model's id, so 320 of them are more than sockets buffer.
	r := newRig(t, setup{Config: api.Config{IdleUnload: time.Millisecond, Models: []api.Model{tinyModel(t, strings.Repeat("m", 60_000), "llama")}}})
	unread := r.stream(textPath, greedy(20, streamed, `"n":16`, `"stream_options":{"include_usage":true}`))
	eventually(t, "the model is free to unload", func() bool { return r.model(0, "state").Str == "unloaded" })
	if strings.Contains(r.ok("/metrics", "").text, textPath) {
		t.Fatal("the response fitted the sockets' buffers, so the client was not slow")
	}
	r.ok(textPath, greedy(2))
	if got := unread.rest("usage.completion_tokens"); got != "320" || !unread.done {
		t.Errorf("the slow client got %s tokens, want 320", got)
	}
}

func TestShutdownLetsRequestsFinishAndThenTellsThem(t *testing.T) {
	t.Run("within the grace", func(t *testing.T) {
		r := newRig(t, setup{Config: api.Config{Grace: patience}})
		stream, first, want := r.midStream()
		var stopping sync.WaitGroup
		defer stopping.Wait()
		stopping.Go(r.stop)
		eventually(t, "the port is closed", func() bool {
			got, err := r.client.Do(r.request("/healthz", ""))
			return err != nil || got.Body.Close() != nil
		})
		r.gate.open()
		if got := first + stream.rest("choices.0.text"); got != want || !stream.done {
			t.Errorf("got %q, want %q", got, want)
		}
	})
	t.Run("past it", func(t *testing.T) {
		r := newRig(t, setup{})
		stream, _, _ := r.midStream()
		r.stop()
		if got := stream.rest("error.code"); got != "shutting_down" || stream.done {
			t.Errorf("the stream ended with the error %q", got)
		}
	})
}

func TestAModelThatBreaksIsLoadedAfresh(t *testing.T) {
	r := newRig(t, setup{})
	want := r.ok(textPath, greedy(5)).Get("choices.0.text").Str
	r.gate.broken.Store(true)
	if got := r.call(textPath, greedy(5)); got.status != http.StatusInternalServerError || !strings.Contains(got.Get("error.message").Str, "broken") {
		t.Fatalf("got %d %s", got.status, got.text)
	}
	eventually(t, "it is unloaded", func() bool { return r.model(0, "state").Str == "unloaded" })
	r.gate.broken.Store(false)
	if got := r.ok(textPath, greedy(5)).Get("choices.0.text").Str; got != want || r.model(0, "error").Exists() {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestShortMemoryShrinksTheCacheAndThenUnloadsAnother(t *testing.T) {
	models := []api.Model{tinyModel(t, "a", "llama"), tinyModel(t, "b", "llama")}
	roomy := newRig(t, setup{Config: api.Config{Models: models}})
	roomy.ok(textPath, greedy(1))
	full, bytes := roomy.model(0, "cache_tokens").Int(), int64(0)
	for _, part := range roomy.model(0, "parts").Array() {
		bytes += part.Get("weight_bytes").Int() + part.Get("state_bytes").Int() + part.Get("scratch_bytes").Int()
	}

	r := newRig(t, setup{Config: api.Config{Models: models}, memory: bytes / 2 * 85 / 100})
	for i, name := range []string{"a", "b", "a"} {
		r.ok(textPath, greedy(1, `"model":"`+name+`"`))
		if cache, other := r.model(i%2, "cache_tokens").Int(), r.model(1-i%2, "state").Str; cache >= full || other != "unloaded" {
			t.Errorf("%s has a cache of %d tokens (%d with room), and the other is %s", name, cache, full, other)
		}
	}
}
