package runner

import (
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// reader turns one answer's tokens into events.
type reader struct {
	parser  parser
	stops   stopper
	lines   lineLimiter
	checker *reply.Checker

	stopTokens  []int32
	atStopToken bool
}

// parser turns tokens into text, reasoning and calls.
type parser interface {
	Push(id int32) []reply.Delta
	Flush() []reply.Delta
	Calls() int
}

func newReader(tok *tokenizer.Tokenizer, p Prompt, request Request) *reader {
	r := &reader{parser: plainText{tok.NewDecoder()}, checker: reply.NewChecker(reply.Schemas{})}
	r.stops, r.stopTokens = stopper{stops: request.Stop, keep: request.KeepStop}, slices.Concat(request.StopTokens, p.ends)
	r.lines.LineLimits = p.lines
	if p.Chat != nil {
		r.parser, r.checker = p.Chat.NewParser(), p.Chat.NewChecker()
	} else if p.Continuation {
		r.parser = plainText{tok.NewContinuation()}
	}
	return r
}

// read posts events until the answer ends, proves not to fit its schemas, or fails to be computed.
func (r *reader) read(stream *stream, post func(Event)) (invalid, err error) {
	defer stream.Stop()
	for !r.stopped() {
		token, ok := stream.Next()
		if r.atStopToken = ok && slices.Contains(r.stopTokens, token.ID); !ok || r.atStopToken {
			break
		}
		deltas := r.stops.filter(r.lines.filter(r.parser.Push(token.ID)))
		if invalid = r.checker.Add(deltas); invalid != nil {
			return invalid, nil
		}
		post(Event{Tokens: []sample.Token{token}, Deltas: deltas})
	}
	// The engine runs ahead, and what befell the tokens after a stop string is no loss.
	result, err := stream.Result()
	if err != nil && !r.stopped() {
		return nil, err
	}
	last := Event{Deltas: append(r.stops.filter(r.lines.filter(r.parser.Flush())), r.stops.release()...), Result: result}
	last.Stop = r.stops.met // which the flush may have completed
	if invalid = r.checker.Add(last.Deltas); invalid == nil {
		last.Finish, invalid = r.finish(result.Stop)
	}
	if invalid == nil {
		post(last)
	}
	return invalid, nil
}

// stopped reports whether the request, and not the model or a limit, ended the answer.
func (r *reader) stopped() bool { return r.stops.stopped || r.atStopToken || r.lines.reached }

func (r *reader) finish(stop schedule.StopReason) (Finish, error) {
	switch {
	case r.lines.reached:
		return CutShort, nil
	case r.stopped() && r.checker.Finish() == nil:
		return Ended, nil
	case r.stopped() || stop != schedule.StopEnd:
		return CutShort, nil
	case r.parser.Calls() > 0:
		return Called, r.checker.Finish()
	}
	return Ended, r.checker.Finish()
}

// plainText is the parser for which everything is the answer.
type plainText struct{ decoder *tokenizer.Decoder }

func (p plainText) Push(id int32) []reply.Delta { return answer(p.decoder.Push(id)) }
func (p plainText) Flush() []reply.Delta        { return answer(p.decoder.Flush()) }
func (plainText) Calls() int                    { return 0 }

// answer mends the text, since a model can spell any bytes, and a limit can fall inside a character.
func answer(text string) []reply.Delta {
	return []reply.Delta{{Kind: reply.Answer, Text: strings.ToValidUTF8(text, "\uFFFD")}}
}
