// Package llamaserver is the wire format of the routes that are llama-server's own. It knows no
// model and does no I/O. Its parsers fail with a *request.Error.
package llamaserver

import (
	"cmp"
	"math"
	"time"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
)

const (
	maxParts     = 4096
	maxTokens    = 1 << 22
	maxSnippets  = 4096
	maxFields    = 64
	maxPathBytes = 4096
)

// TokenizeRequest is a request to /tokenize.
type TokenizeRequest struct {
	Model                                string
	Parts                                []Part
	AddSpecial, ParseSpecial, WithPieces bool
}

// Part is a text, or a token that passes through.
type Part struct {
	Text    string
	Token   int32
	IsToken bool
}

// ParseTokenize reads a request to /tokenize.
func ParseTokenize(body []byte) (TokenizeRequest, error) {
	return request.Parse(body, func(o request.Object) TokenizeRequest {
		r := TokenizeRequest{
			Model: request.ReadModel(o), AddSpecial: o.Get("add_special").Flag(),
			ParseSpecial: !o.Get("parse_special").IsOff(), WithPieces: o.Get("with_pieces").Flag(),
		}
		if f := o.Get("content"); f.IsText() {
			r.Parts = []Part{{Text: f.Str}}
		} else if f.Is(f.IsArray(), "a string, or an array of strings and token ids") {
			r.Parts = request.List(f, 0, maxParts, func(f request.Field) Part {
				if f.IsText() {
					return Part{Text: f.Str}
				}
				return Part{Token: request.ReadToken(f), IsToken: true}
			})
		}
		return r
	})
}

// DetokenizeRequest is a request to /detokenize.
type DetokenizeRequest struct {
	Model  string
	Tokens []int32
}

// ParseDetokenize reads a request to /detokenize.
func ParseDetokenize(body []byte) (DetokenizeRequest, error) {
	return request.Parse(body, func(o request.Object) DetokenizeRequest {
		return DetokenizeRequest{request.ReadModel(o), request.List(o.Get("tokens"), 0, maxTokens, request.ReadToken)}
	})
}

// InfillRequest is a request to /infill.
type InfillRequest struct {
	request.Generation
	Infill runner.Infill
	// OnlyWarm asks for no answer, so that the prompt is in the cache for the next request.
	OnlyWarm     bool
	ReturnTokens bool
	Fields       []string // of the last response; none is all
}

var lackedInInfill = []request.Lacked{
	{Name: "grammar", Neutral: request.Empty, Advice: "leave it out"},
	{Name: "json_schema", Neutral: request.Empty, Advice: "send it to /v1/chat/completions"},
	{Name: "n_probs", Neutral: request.Off, Advice: "use logprobs with suffix, at /v1/completions"},
	{Name: "lora", Neutral: request.Empty, Advice: "leave it out, and start the server with --lora"},
}

// ParseInfill reads a request to /infill.
func ParseInfill(body []byte) (InfillRequest, error) {
	return request.Parse(body, func(o request.Object) InfillRequest {
		o.Refuse(lackedInInfill)
		limit := o.Either("n_predict", "max_tokens")
		r := InfillRequest{
			Generation: request.Generation{
				Model: request.ReadModel(o), Stream: o.Get("stream").Flag(), Choices: o.Either("n_cmpl", "n").Integer(1, request.MaxChoices, 1),
				MaxTokens: request.Or(limit.Limit(0), 0), Stop: request.ReadStop(o.Get("stop")), IgnoreEnd: o.Get("ignore_eos").Flag(),
				Sampling: request.ReadSampling(o),
			},
			OnlyWarm: limit.Given() && limit.Scalar().Num == 0, ReturnTokens: o.Get("return_tokens").Flag(),
			Fields: request.List(o.Get("response_fields"), 0, maxFields, func(f request.Field) string { return optional(f, request.MaxNameBytes) }),
		}
		r.Infill = runner.Infill{Prefix: o.Get("input_prefix").Required().Text(), Suffix: o.Get("input_suffix").Required().Text(), Editor: &runner.Editor{
			Typed: o.Get("prompt").Text(), Snippets: request.List(o.Get("input_extra"), 0, maxSnippets, readSnippet),
			LineLimits: runner.LineLimits{
				Indent: o.Get("n_indent").Integer(0, math.MaxInt32, 0),
				Time:   time.Duration(max(o.Get("t_max_predict_ms").Integer(-1, math.MaxInt32, 0), 0)) * time.Millisecond,
			},
		}}
		if r.OnlyWarm {
			r.MaxTokens = 1
		}
		return r
	})
}

func readSnippet(f request.Field) runner.Snippet {
	o := f.Object()
	return runner.Snippet{Name: cmp.Or(optional(o.Get("filename"), maxPathBytes), "tmp"), Text: o.Get("text").Required().Text()}
}

// optional is a short string that may be empty.
func optional(f request.Field, most int) string {
	if f.Text() == "" {
		return ""
	}
	return f.ShortText(most)
}
