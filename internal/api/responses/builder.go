package responses

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/reply"
)

// Builder makes a response of a reply's deltas, and the events that tell of each step. A
// whole response is built in the same way, so that it cannot differ from a stream's last event.
type Builder struct {
	// Emit, if set, is given each event, which is good only during the call.
	Emit func(Event)

	request  *Request
	response Response
	key      string // the random part of the ids
	sequence int
	open     *draft                // the last item, until it is done
	said     []item                // the items that are done, as the next prompt will have them
	logProbs []openai.TokenLogProb // of tokens that have shown no text yet
	tokens   int                   // before those
}

// NewBuilder starts the response of a model to a request.
func NewBuilder(r *Request, model string, received time.Time) *Builder {
	key := rand.Text()
	return &Builder{request: r, key: key, response: Response{
		ID: responsePrefix + key, Object: "response", CreatedAt: received.Unix(), Status: inProgress,
		Model: model, Output: []outputItem{}, settings: r.settings,
	}}
}

func (b *Builder) emit(e Event) {
	if e.Sequence = b.sequence; b.Emit != nil {
		b.Emit(e)
	}
	b.sequence++
}

func (b *Builder) announce() {
	if b.sequence == 0 {
		b.emit(Event{Type: "response.created", Response: &b.response})
	}
}

// Progress tells of the response so far, after announcing it if it is new. This is the
// keep-alive too, since Codex gives up on a stream that has only comments.
func (b *Builder) Progress() {
	b.announce()
	snapshot := b.response
	if b.open != nil {
		snapshot.Output = append(slices.Clip(snapshot.Output), b.open.output(inProgress))
	}
	b.emit(Event{Type: "response.in_progress", Response: &snapshot})
}

// Add takes the next deltas, and the tokens that came with them if the client asked for those.
func (b *Builder) Add(deltas []reply.Delta, logProbs []openai.TokenLogProb, u request.Usage) {
	b.logProbs = append(b.logProbs, logProbs...)
	b.takeLogProbs(min(max(u.Reasoning-b.tokens, 0), len(b.logProbs)))
	for _, d := range deltas {
		if d.Kind == reply.Call || b.open == nil || b.open.takes != d.Kind {
			b.finishItem(completed)
			b.startItem(d)
		}
		if d.Kind != reply.Call {
			b.extendItem(d.Text)
		}
	}
}

func (b *Builder) takeLogProbs(count int) []openai.TokenLogProb {
	taken := append([]openai.TokenLogProb{}, b.logProbs[:count]...)
	b.logProbs, b.tokens = b.logProbs[count:], b.tokens+count
	return taken
}

// Finish ends the response, and stores it before the client can hear of that.
func (b *Builder) Finish(cutShort bool, u request.Usage) *Response {
	r := &b.response
	if cutShort {
		r.Status, r.IncompleteDetails = incomplete, &reason{"max_output_tokens"}
	} else {
		r.Status, r.CompletedAt = completed, new(time.Now().Unix())
		if b.open == nil || b.open.takes == reply.Reasoning { // clients look for a message
			b.finishItem(completed)
			b.startItem(reply.Delta{Kind: reply.Answer})
		}
	}
	b.finishItem(r.Status)
	r.Usage = usageOf(u)
	b.store()
	b.emit(Event{Type: "response." + r.Status, Response: r})
	return r
}

func (b *Builder) store() {
	if r := &b.response; r.Store {
		body, err := json.Marshal(r)
		r.Store = err == nil && b.request.history.put(b.key, body, b.request.items, b.said)
	}
}

// Fail ends a stream with an error. A response that failed is not stored.
func (b *Builder) Fail(e *request.Error) {
	r := &b.response
	r.Store = false
	b.announce()
	if b.open != nil {
		r.Output = append(r.Output, b.open.output(incomplete))
	}
	// Agents decide by these codes whether to try again, to shorten the conversation or to stop.
	failure := openai.ErrorOf(e).Error
	switch {
	case e.Code == request.ContextCode:
	case e.Status == http.StatusTooManyRequests:
		failure.Code = "rate_limit_exceeded"
	case e.Status < http.StatusInternalServerError:
		failure.Code = "invalid_prompt"
	default:
		failure.Code = "server_error"
	}
	r.Status, r.Error = failed, &failure
	b.emit(Event{Type: "error", Code: string(failure.Code), Message: e.Message, Param: e.Param, Error: &failure})
	b.emit(Event{Type: "response.failed", Response: r})
}
