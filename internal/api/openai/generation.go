package openai

import (
	"github.com/weft/weft/internal/api/request"
)

// ReadGeneration takes what chat and text completions share. defaultTokens is for a request with no limit of its own.
func ReadGeneration(o request.Object, defaultTokens int) request.Generation {
	g := request.Generation{
		Model:        request.ReadModel(o),
		Stream:       o.Get("stream").Flag(),
		IncludeUsage: o.Get("stream_options").Object().Get("include_usage").Flag(),
		Choices:      o.Either("n", "n_cmpl").Integer(1, request.MaxChoices, 1),
		MaxTokens:    request.Or(o.Either("n_predict", "max_completion_tokens", "max_tokens").Limit(1), defaultTokens),
		Stop:         request.ReadStop(o.Get("stop")),
		KeepStop:     o.Get("include_stop_str_in_output").Flag(),
		StopTokens:   request.List(o.Get("stop_token_ids"), 0, request.MaxStops, request.ReadToken),
		IgnoreEnd:    o.Get("ignore_eos").Flag(),
		Sampling:     request.ReadSampling(o),
	}
	o.Refuse(lackedInGeneration)
	return g
}
