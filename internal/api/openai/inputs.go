package openai

import (
	"github.com/weft/weft/internal/api/request"
)

// TextRequest is a request to /v1/completions.
type TextRequest struct {
	request.Generation
	Prompts   []request.Input
	NoSpecial bool // the prompts are to get no special tokens
	Echo      bool
	Suffix    string // follows the answer, which so fills in the middle of a text
}

// defaultTextTokens is OpenAI's max_tokens for a text completion, which has no natural end.
const defaultTextTokens = 16

// ParseText checks all that can be checked without the model. Its error is a *request.Error.
func ParseText(body []byte) (TextRequest, error) {
	return request.Parse(body, func(o request.Object) TextRequest {
		r := TextRequest{
			Generation: ReadGeneration(o, defaultTextTokens), Prompts: request.ReadInputs(o, "prompt", request.MaxChoices),
			NoSpecial: o.Get("add_special_tokens").IsOff(), Echo: o.Get("echo").Flag(), Suffix: o.Get("suffix").Text(),
		}
		if f := o.Get("logprobs").Scalar(); f.IsBool() {
			r.LogProbs = f.Flag()
		} else {
			r.LogProbs, r.TopLogProbs = f.Given(), f.Integer(0, request.MaxTopLogProbs, 0)
		}
		if r.Choices*len(r.Prompts) > request.MaxChoices {
			o.Get("n").Fail("times the number of prompts is %d, and may be %d", r.Choices*len(r.Prompts), request.MaxChoices)
		}
		if r.Echo && r.LogProbs {
			o.Get("echo").Unsupported("a prompt's tokens have no logprobs, so leave out one of the two")
		}
		if r.Suffix != "" && (len(r.Prompts) != 1 || r.Prompts[0].Tokens != nil || r.NoSpecial) {
			o.Get("suffix").Fail("needs one prompt that is text, with its special tokens")
		}
		if f, schema := readSchema(o); schema != nil {
			f.Unsupported("send it to /v1/chat/completions")
		}
		checkBestOf(o.Get("best_of"), r.Choices)
		o.Refuse(lackedInText)
		return r
	})
}

// ParseEmbedding checks all that can be checked without the model. Its error is a *request.Error.
func ParseEmbedding(body []byte) (request.Embedding, error) {
	const maxDimensions = 1 << 16
	return request.Parse(body, func(o request.Object) request.Embedding {
		o.Refuse(lackedInEmbedding)
		return request.Embedding{
			Model:      request.ReadModel(o),
			Inputs:     request.ReadInputs(o, "input", request.MaxInputs),
			NoSpecial:  o.Get("add_special_tokens").IsOff(),
			Base64:     o.Get("encoding_format").OneOf("float", "base64") == "base64",
			Dimensions: o.Get("dimensions").Integer(1, maxDimensions, 0),
			PromptName: o.Get("prompt_name").Text(),
			Normalize:  o.Either("normalize", "use_activation").Flag() || o.Get("embd_normalize").Given(),
		}
	})
}
