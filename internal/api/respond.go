package api

import (
	"context"
	"crypto/rand"
	"net/http"
	"time"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/llm/runner"
)

const pingInterval = 15 * time.Second

// dialect is how an endpoint writes choices of type C.
type dialect[C any] struct {
	idPrefix, object, chunkObject string
	// opening starts a choice's stream, and chunk goes on with it.
	opening []C
	chunk   func(runner.Event) C
	// whole is given all of a choice as one event.
	whole func(runner.Event) C
}

// order is a request that is ready for the engine.
type order struct {
	openai.Generation
	id       string // the model's
	lease    *lease
	prompts  []runner.Prompt
	received time.Time
}

// order takes a lease on a model that generates. The caller adds the prompts.
func (s *server) order(ctx context.Context, g openai.Generation) (o order, err error) {
	o = order{Generation: g, received: time.Now()}
	o.lease, o.id, err = s.acquireKind(ctx, g.Model, generation)
	return o, err
}

// respond generates an order's choices, and writes them as they come or all at the end.
func respond[C any](ctx context.Context, s *server, w http.ResponseWriter, o order, d dialect[C]) error {
	j, err := s.startJob(ctx, o)
	if err != nil {
		return err
	}
	defer j.Close()
	response := openai.Completion[C]{ID: d.idPrefix + rand.Text(), Object: d.object, Created: o.received.Unix(), Model: o.id}
	if o.Stream {
		response.Object = d.chunkObject
		out := newEvents(w)
		if err := stream(out, j, response, d); err != nil && out.err == nil {
			addEvent(out, openai.ErrorResponse{Error: s.explain(ctx, err)})
			_ = out.flush() // there is nobody else to tell
		}
		return nil
	}
	whole, err := j.collect()
	if err != nil {
		return err
	}
	for _, p := range whole {
		response.Choices = append(response.Choices, d.whole(p))
	}
	response.Usage = &j.usage
	return writeJSON(w, http.StatusOK, response)
}

func stream[C any](out *events, j *job, chunk openai.Completion[C], d dialect[C]) error {
	add := func(c C) {
		chunk.Choices = []C{c}
		addEvent(out, chunk)
	}
	for _, c := range d.opening {
		add(c)
	}
	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	for out.flush() == nil {
		select {
		case <-j.Ready:
		case <-ping.C:
			out.ping()
		}
		events, done, err := j.Take()
		for _, e := range events {
			if e = j.count(e); len(e.Deltas)+len(e.Tokens) > 0 || e.Finish != runner.Unfinished {
				add(d.chunk(e))
			}
		}
		if err != nil {
			return err
		}
		if done {
			if chunk.Choices, chunk.Usage = []C{}, &j.usage; j.IncludeUsage {
				addEvent(out, chunk)
			}
			out.done()
			return out.flush()
		}
	}
	return out.err
}
