package api

import (
	"context"
	"crypto/rand"
	"net/http"
	"time"

	"github.com/weft/weft/internal/api/openai"
)

const pingInterval = 15 * time.Second

// dialect is how an endpoint writes choices of type C.
type dialect[C any] struct {
	idPrefix, object, chunkObject string
	// opening starts a choice's stream, and chunk goes on with it.
	opening []C
	chunk   func(piece) C
	// whole is given all of a choice as one piece.
	whole func(piece) C
}

// order is a request that is ready for the engine.
type order struct {
	openai.Generation
	id       string // the model's
	lease    *lease
	choices  []choice
	received time.Time
}

// order takes a lease on a model that generates. The caller adds the choices.
func (s *server) order(ctx context.Context, g openai.Generation) (o order, err error) {
	o = order{Generation: g, received: time.Now()}
	if o.lease, o.id, err = s.acquire(ctx, g.Model); err == nil && o.lease.Model.Engine == nil {
		o.lease.Release()
		err = openai.Invalid("model", "%s only makes embeddings: use /v1/embeddings", o.id)
	}
	return o, err
}

// respond generates an order's choices, and writes them as they come or all at the end.
func respond[C any](ctx context.Context, s *server, w http.ResponseWriter, o order, d dialect[C]) error {
	if len(o.choices) > s.capacity() {
		return openai.Invalid("n", "asks for %d choices, and the server's slots and queue hold %d", len(o.choices), s.capacity())
	}
	j, err := startJob(ctx, o.lease, o.Generation, o.choices)
	if err != nil {
		return err
	}
	defer func() {
		if j.close(); !j.first.IsZero() {
			s.metrics.firstToken.WithLabelValues(o.id).Observe(j.first.Sub(o.received).Seconds())
		}
	}()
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
	whole, usage, err := collect(j, len(o.choices))
	if err != nil {
		return err
	}
	for _, p := range whole {
		response.Choices = append(response.Choices, d.whole(p))
	}
	response.Usage = usage
	return writeJSON(w, http.StatusOK, response)
}

func collect(j *job, choices int) ([]piece, *openai.Usage, error) {
	whole := make([]piece, choices)
	for {
		<-j.news
		pieces, usage, err := j.take()
		for _, p := range pieces {
			all := whole[p.choice]
			whole[p.choice] = piece{p.choice, append(all.deltas, p.deltas...), append(all.tokens, p.tokens...), p.finish}
		}
		if usage != nil || err != nil {
			return whole, usage, err
		}
	}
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
		case <-j.news:
		case <-ping.C:
			out.ping()
		}
		pieces, usage, err := j.take()
		for _, p := range pieces {
			add(d.chunk(p))
		}
		if err != nil {
			return err
		}
		if usage != nil {
			if chunk.Choices, chunk.Usage = []C{}, usage; j.IncludeUsage {
				addEvent(out, chunk)
			}
			out.done()
			return out.flush()
		}
	}
	return out.err
}
