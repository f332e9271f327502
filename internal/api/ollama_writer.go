package api

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/weft/weft/internal/api/ollama"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
)

// ollamaWriter writes the one answer of chat or of generate.
type ollamaWriter struct {
	job      *job
	isChat   bool
	logProbs bool
	context  []int32 // the prompt and the answer so far, if the response is to have them

	call   *ollama.ToolCall // whose arguments are still coming
	finish runner.Finish
}

func (o *ollamaWriter) of(j *job) writer {
	o.job = j
	return o
}

func (o *ollamaWriter) response(model string, m ollama.Message) ollama.Response {
	r := ollama.Response{Model: model, CreatedAt: time.Now().UTC()}
	if m.Role = "assistant"; o.isChat {
		r.Message = &m
	} else {
		r.Text, r.Thinking = &m.Content, m.Thinking
	}
	return r
}

// take returns what an event adds, and whether that is anything.
func (o *ollamaWriter) take(e runner.Event) (ollama.Response, bool) {
	var content, thinking strings.Builder
	var calls []ollama.ToolCall
	endCall := func() {
		// Arguments are an object here, so a call that was cut short has no form.
		if o.call != nil && json.Valid(o.call.Function.Arguments) {
			calls = append(calls, *o.call)
		}
		o.call = nil
	}
	for _, d := range e.Deltas {
		switch d.Kind {
		case reply.Answer:
			content.WriteString(d.Text)
		case reply.Reasoning:
			thinking.WriteString(d.Text)
		case reply.Call:
			endCall()
			o.call = &ollama.ToolCall{ID: d.ID, Function: ollama.Function{Index: d.Index, Name: d.Text}}
		case reply.Arguments:
			o.call.Function.Arguments = append(o.call.Function.Arguments, d.Text...)
		}
	}
	if o.finish = e.Finish; e.Finish != runner.Unfinished {
		endCall()
	}
	if o.context != nil {
		for _, token := range e.Tokens {
			o.context = append(o.context, token.ID)
		}
	}
	r := o.response(o.job.id, ollama.Message{Content: content.String(), Thinking: thinking.String(), ToolCalls: calls})
	if o.logProbs {
		r.LogProbs = chatChoices{o.job}.logProbsOf(e).Content
	}
	return r, content.Len()+thinking.Len()+len(calls)+len(r.LogProbs) > 0
}

func (o *ollamaWriter) done(r ollama.Response) ollama.Response {
	r.Done, r.DoneReason, r.Context, r.Metrics = true, "stop", o.context, ollama.MetricsOf(o.job.usage, time.Since(o.job.received))
	if o.finish == runner.CutShort {
		r.DoneReason = "length"
	}
	return r
}

func (o *ollamaWriter) whole(w http.ResponseWriter, answers []runner.Event) error {
	r, _ := o.take(answers[0])
	return writeJSON(w, http.StatusOK, o.done(r))
}

func (*ollamaWriter) contentType() string { return jsonLines }

// keepAlive is a line that adds nothing. Several clients fail on a blank one.
func (o *ollamaWriter) keepAlive(out *stream) { addLine(out, o.response(o.job.id, ollama.Message{})) }

func (*ollamaWriter) begin(*stream) {}

func (o *ollamaWriter) event(out *stream, e runner.Event) {
	if r, adds := o.take(e); adds {
		addLine(out, r)
	}
}

func (o *ollamaWriter) end(out *stream) { addLine(out, o.done(o.response(o.job.id, ollama.Message{}))) }

func (*ollamaWriter) fail(out *stream, e *request.Error) { addLine(out, ollama.ErrorOf(e)) }
