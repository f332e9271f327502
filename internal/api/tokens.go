package api

import (
	"math"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/tokenizer"
)

const (
	// contextAdvice has its condition because a --context past the model's own is cut to it.
	contextAdvice    = "shorten it or, if the model was trained for more, raise the server's --context"
	maxBytesPerToken = runner.MaxBytesPerToken
)

// tokensOf returns an input's tokens, which fit the network.
func tokensOf(in request.Input, tok *tokenizer.Tokenizer, network *nn.Network, opts tokenizer.Options) ([]int32, error) {
	if in.Tokens == nil {
		if err := checkBytes(in.Param(), len(in.Text), network); err != nil {
			return nil, err
		}
		in.Tokens = tok.Encode(in.Text, opts)
	}
	return in.Tokens, checkTokens(in.Param(), in.Tokens, network)
}

func checkBytes(param string, bytes int, network *nn.Network) error {
	if context := network.Limits.Context; bytes > context*maxBytesPerToken {
		return request.Invalid(param, "has %d bytes of text, and the model's maximum context length is %d tokens: %s", bytes, context, contextAdvice).WithCode(request.ContextCode)
	}
	return nil
}

func checkTokens(param string, tokens []int32, network *nn.Network) error {
	if len(tokens) == 0 {
		return request.Invalid(param, "must not be empty")
	}
	if context := network.Limits.Context; len(tokens) > context {
		e := request.Invalid(param, "has %d tokens, and the model's maximum context length is %d tokens: %s", len(tokens), context, contextAdvice)
		e.Tokens, e.Context = len(tokens), context
		return e.WithCode(request.ContextCode)
	}
	for _, id := range tokens {
		if int(id) >= network.Vocab {
			return request.Invalid(param, "has the token %d, and the model's go up to %d: send text, or ids from this model's tokenizer", id, network.Vocab-1)
		}
	}
	return nil
}

// tokenText is a token's bytes, or the spelling of one that has none.
func tokenText(tok *tokenizer.Tokenizer, id int32) string {
	d := tok.NewContinuation()
	if text := d.Push(id) + d.Flush(); text != "" {
		return text
	}
	return tok.Token(id)
}

// writable replaces what JSON cannot hold with OpenAI's figure for a token that is all but impossible.
func writable(logProb float32) float32 {
	const floor = -9999
	if math.IsNaN(float64(logProb)) {
		return floor
	}
	return min(max(logProb, floor), 0)
}
