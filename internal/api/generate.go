package api

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/runner"
)

// writer puts one job's answers in a dialect's form. Its calls never overlap. A stream
// has begin, events and end, or else ends with fail. keepAlive and fail may come before begin.
type writer interface {
	// whole is the only call for a job that does not stream. Each answer is one event.
	whole(w http.ResponseWriter, answers []runner.Event) error

	contentType() string
	keepAlive(out *stream)
	// begin is called once the prompts are accepted, and the job has their usage.
	begin(out *stream)
	event(out *stream, e runner.Event)
	end(out *stream)
	fail(out *stream, e *request.Error)
}

// preparer makes a request's prompts, once its model is loaded.
type preparer func(ctx context.Context, m *runner.Runner) ([]runner.Prompt, error)

// chat is generate for a conversation.
func (s *server) chat(w http.ResponseWriter, r *http.Request, req request.Chat, newWriter func(*job) writer) error {
	return s.generate(w, r, req.Generation, func(ctx context.Context, m *runner.Runner) ([]runner.Prompt, error) {
		p, err := prepareChat(ctx, m, req.Chat, m.Network.Limits.Context)
		if err == nil {
			err = checkTokens("messages", p.Tokens, m.Network)
		}
		return []runner.Prompt{p}, err
	}, newWriter)
}

// prepareChat refuses early a chat that is plainly longer than contextTokens. The model need not be loaded.
func prepareChat(ctx context.Context, m *runner.Runner, chat prompt.Request, contextTokens int) (runner.Prompt, error) {
	if m.Template == nil {
		return runner.Prompt{}, request.Invalid("model", "cannot chat: %v: use /v1/completions", m.NoTemplate)
	}
	chat.Context = contextTokens
	p, err := m.Prepare(ctx, chat)
	if errors.Is(err, prompt.ErrTooLong) {
		err = request.Invalid("messages", "cannot be used: %v", err).WithCode(request.ContextCode)
	}
	return p, err
}

// generate answers a request, as its tokens come or all at the end.
func (s *server) generate(w http.ResponseWriter, r *http.Request, g request.Generation, prepare preparer, newWriter func(*job) writer) error {
	ctx := r.Context()
	j, err := s.newJob(ctx, g)
	if err != nil {
		return err
	}
	defer j.close()
	d := newWriter(j)
	if !g.Stream {
		if err := s.start(ctx, j, prepare); err != nil {
			return err
		}
		answers, err := j.collect()
		if err != nil {
			return err
		}
		return d.whole(w, answers)
	}
	out := &stream{w: w, contentType: d.contentType()}
	if err = s.startAlive(ctx, j, prepare, d, out); err == nil {
		err = s.relay(j, d, out)
	}
	if !out.committed {
		return err
	}
	if err != nil && out.err == nil {
		d.fail(out, s.explain(ctx, err))
		_ = out.flush() // there is nobody else to tell
	}
	return nil
}

// startAlive is start with keep-alives. The first of them commits the response to 200,
// so an error that is known sooner still comes as a status.
func (s *server) startAlive(ctx context.Context, j *job, prepare preparer, d writer, out *stream) error {
	waiting, stop := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	defer keeper.Wait()
	defer stop()
	keeper.Go(func() {
		for out.err == nil {
			select {
			case <-waiting.Done():
				return
			case <-time.After(s.KeepAlive):
				d.keepAlive(out)
				_ = out.flush() // the stream keeps it
			}
		}
	})
	return s.start(ctx, j, prepare)
}

// relay streams a job that has started, with keep-alives through the queue and the prefill.
func (s *server) relay(j *job, d writer, out *stream) error {
	silence := time.NewTicker(s.KeepAlive)
	defer silence.Stop()
	for d.begin(out); out.flush() == nil; {
		select {
		case <-j.running.Ready:
		case <-silence.C:
			d.keepAlive(out)
		}
		events, done, err := j.running.Take()
		for _, e := range events {
			if e = j.count(e); len(e.Deltas)+len(e.Tokens) > 0 || e.Finish != runner.Unfinished {
				d.event(out, e)
			}
		}
		if err != nil {
			return err
		}
		if done {
			d.end(out)
			return out.flush()
		}
		if out.pending.Len() > 0 {
			silence.Reset(s.KeepAlive)
		}
	}
	return out.err
}
