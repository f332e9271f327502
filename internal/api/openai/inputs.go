package openai

import (
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// Input is a text or, if Tokens is not nil, token ids.
type Input struct {
	Text   string
	Tokens []int32

	field string
	index int // in the field's array, or -1 if the input is the whole field
}

// Param is the input's path in its request.
func (in Input) Param() string {
	if in.index < 0 {
		return in.field
	}
	return in.field + "[" + strconv.Itoa(in.index) + "]"
}

// readInputs takes one input or an array of them.
func readInputs(o object, key string, most int) []Input {
	f, index := o.get(key).required(), -1
	if !f.IsArray() || startsWithNumber(f.Raw[1:]) {
		return []Input{readInput(f, key, index)}
	}
	return list(f, 1, most, func(item field) Input {
		index++
		return readInput(item, key, index)
	})
}

func startsWithNumber(text string) bool {
	return strings.ContainsAny(strings.TrimSpace(text)[:1], "-0123456789")
}

func readInput(f field, key string, index int) Input {
	in := Input{Text: f.Str, field: key, index: index}
	if !f.isText() && f.is(f.IsArray(), "a string or an array of token ids") {
		in.Tokens = list(f, 1, maxTokens, readToken)
	}
	return in
}

func readToken(f field) int32 {
	f.is(f.Type == gjson.Number, "a token's id")
	return int32(f.integer(0, math.MaxInt32, 0))
}

// TextRequest is a request to /v1/completions.
type TextRequest struct {
	Generation
	Prompts   []Input
	NoSpecial bool // the prompts are to get no special tokens
	Echo      bool
}

// defaultTextTokens is OpenAI's max_tokens for a text completion, which has no natural end.
const defaultTextTokens = 16

// ParseText checks all that can be checked without the model. Its error is an *Error.
func ParseText(body []byte) (TextRequest, error) {
	return parse(body, func(o object) TextRequest {
		r := TextRequest{
			Generation: readGeneration(o, defaultTextTokens), Prompts: readInputs(o, "prompt", MaxChoices),
			NoSpecial: o.get("add_special_tokens").isOff(), Echo: o.get("echo").flag(),
		}
		if f := o.get("logprobs").scalar(); f.IsBool() {
			r.LogProbs = f.flag()
		} else {
			r.LogProbs, r.TopLogProbs = f.given(), f.integer(0, maxTopLogProbs, 0)
		}
		if r.Choices*len(r.Prompts) > MaxChoices {
			o.get("n").fail("times the number of prompts is %d, and may be %d", r.Choices*len(r.Prompts), MaxChoices)
		}
		if r.Echo && r.LogProbs {
			o.get("echo").unsupported("a prompt's tokens have no logprobs, so leave out one of the two")
		}
		if f, schema := readSchema(o); schema != nil {
			f.unsupported("send it to /v1/chat/completions")
		}
		checkBestOf(o.get("best_of"), r.Choices)
		o.refuse(lackedInText)
		return r
	})
}

// EmbeddingRequest is a request to /v1/embeddings.
type EmbeddingRequest struct {
	Model      string
	Inputs     []Input
	NoSpecial  bool // the inputs are whole, and are to get no special tokens
	Base64     bool
	Dimensions int    // 0 is all
	PromptName string // of one of the model's prompts, to go before each text
	Normalize  bool   // even the vectors of a model that keeps their lengths
}

// ParseEmbedding checks all that can be checked without the model. Its error is an *Error.
func ParseEmbedding(body []byte) (EmbeddingRequest, error) {
	const maxDimensions = 1 << 16
	return parse(body, func(o object) EmbeddingRequest {
		o.refuse(lackedInEmbedding)
		return EmbeddingRequest{
			Model:      readModel(o),
			Inputs:     readInputs(o, "input", maxInputs),
			NoSpecial:  o.get("add_special_tokens").isOff(),
			Base64:     o.get("encoding_format").oneOf("float", "base64") == "base64",
			Dimensions: o.get("dimensions").integer(1, maxDimensions, 0),
			PromptName: o.get("prompt_name").text(),
			Normalize:  o.either("normalize", "use_activation").flag() || o.get("embd_normalize").given(),
		}
	})
}
