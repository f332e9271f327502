package openai

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/llm/arch"
)

// The limits on a request, besides the size of its body.
const (
	MaxChoices     = 64 // n times the number of prompts
	maxTokens      = 1 << 24
	maxStops       = 32
	maxStopBytes   = 1024
	maxTopLogProbs = 20
	maxNameBytes   = 256
	maxModelBytes  = 4096
	maxInputs      = 2048
)

// Generation is what chat and text completions share. A nil field was not given.
type Generation struct {
	Model        string
	Stream       bool
	IncludeUsage bool
	Choices      int
	MaxTokens    int // 0 is no limit
	Stop         []string
	IgnoreEnd    bool
	LogProbs     bool
	TopLogProbs  int

	Temperature, TopP, MinP           *float64
	TopK                              *int
	Seed                              *uint64
	RepeatPenalty                     *float64
	FrequencyPenalty, PresencePenalty float64
	Biases                            map[int32]float32
}

func readGeneration(o object) Generation {
	return Generation{
		Model:        readModel(o),
		Stream:       o.get("stream").flag(),
		IncludeUsage: o.get("stream_options").object().get("include_usage").flag(),
		Choices:      or(o.get("n").integer(1, MaxChoices), 1),
		MaxTokens:    or(o.get("max_completion_tokens").integer(1, maxTokens), or(o.get("max_tokens").integer(1, maxTokens), 0)),
		Stop:         readStop(o.get("stop")),
		IgnoreEnd:    o.get("ignore_eos").flag(),

		Temperature:      o.get("temperature").number(0, 2),
		TopP:             o.get("top_p").number(0, 1),
		MinP:             o.get("min_p").number(0, 1),
		TopK:             o.get("top_k").integer(0, maxTokens),
		Seed:             readSeed(o.get("seed")),
		RepeatPenalty:    o.either("repeat_penalty", "repetition_penalty").number(0.01, 10),
		FrequencyPenalty: or(o.get("frequency_penalty").number(-2, 2), 0),
		PresencePenalty:  or(o.get("presence_penalty").number(-2, 2), 0),
		Biases:           readBiases(o.get("logit_bias").object()),
	}
}

func readModel(o object) string {
	if f := o.get("model"); f.text() != "" {
		return f.shortText(maxModelBytes)
	}
	return ""
}

func readStop(f field) []string {
	one := func(f field) string {
		if f.text() == "" {
			return ""
		}
		return f.shortText(maxStopBytes)
	}
	var stops []string
	if f.isText() {
		stops = []string{one(f)}
	} else if f.is(f.IsArray(), "a string or an array of strings") {
		stops = list(f, 0, maxStops, one)
	}
	// Forms send an empty string for a box that was left blank.
	return slices.DeleteFunc(stops, func(s string) bool { return s == "" })
}

// readSeed takes any 64 bits. As in llama-server, -1 asks for a random seed.
func readSeed(f field) *uint64 {
	const what = "a whole number of at most 64 bits"
	if !f.is(f.Type == gjson.Number, what) || f.Raw == "-1" {
		return nil
	}
	if seed, err := strconv.ParseUint(f.Raw, 10, 64); err == nil {
		return &seed
	}
	seed, err := strconv.ParseInt(f.Raw, 10, 64)
	if err != nil {
		f.want(what)
	}
	return new(uint64(seed))
}

func readBiases(o object) map[int32]float32 {
	if len(o.members) > arch.MaxBiases {
		o.fail("has %d tokens, and may have %d", len(o.members), arch.MaxBiases)
	}
	if len(o.members) == 0 {
		return nil
	}
	biases := map[int32]float32{}
	for _, key := range slices.Sorted(maps.Keys(o.members)) {
		id, err := strconv.ParseUint(key, 10, 31)
		if err != nil {
			o.fail("has the key %q, which is not a token's id", Excerpt(key))
		}
		biases[int32(id)] = float32(or(o.get(key).required().number(-100, 100), 0))
	}
	return biases
}

// Input is a text or, if Tokens is not nil, token ids.
type Input struct {
	Param  string
	Text   string
	Tokens []int32
}

// readInputs takes one input or an array of them.
func readInputs(f field, most int) []Input {
	if f.IsArray() && f.Get("0").Type != gjson.Number {
		return list(f, 1, most, readInput)
	}
	return []Input{readInput(f)}
}

func readInput(f field) Input {
	if !f.isText() && f.is(f.IsArray(), "a string or an array of token ids") {
		return Input{Param: f.path, Tokens: list(f, 1, maxTokens, func(f field) int32 { return int32(or(f.integer(0, math.MaxInt32), 0)) })}
	}
	return Input{Param: f.path, Text: f.Str}
}

// TextRequest is a request to /v1/completions.
type TextRequest struct {
	Generation
	Prompts []Input
	Echo    bool
}

// defaultTextTokens is OpenAI's max_tokens for a text completion, which has no natural end.
const defaultTextTokens = 16

// ParseText checks all that can be checked without the model. Its error is an *Error.
func ParseText(body []byte) (TextRequest, error) {
	return parse(body, func(o object) TextRequest {
		r := TextRequest{Generation: readGeneration(o), Prompts: readInputs(o.get("prompt").required(), MaxChoices), Echo: o.get("echo").flag()}
		if r.MaxTokens == 0 {
			r.MaxTokens = defaultTextTokens
		}
		if top := o.get("logprobs").integer(0, maxTopLogProbs); top != nil {
			r.LogProbs, r.TopLogProbs = true, *top
		}
		if r.Choices*len(r.Prompts) > MaxChoices {
			o.get("n").fail("times the number of prompts is %d, and may be %d", r.Choices*len(r.Prompts), MaxChoices)
		}
		if r.Echo && r.LogProbs {
			o.get("echo").unsupported("a prompt's tokens have no logprobs, so leave out one of the two")
		}
		if f := o.get("response_format"); readFormat(f.object()) != nil {
			f.unsupported("use /v1/chat/completions")
		}
		if f := o.get("suffix"); f.text() != "" {
			f.unsupported("write the model's fill-in tokens in the prompt")
		}
		if f := o.get("best_of"); or(f.integer(1, MaxChoices), 1) > r.Choices {
			f.unsupported("ask for n choices with logprobs")
		}
		return r
	})
}

// EmbeddingRequest is a request to /v1/embeddings.
type EmbeddingRequest struct {
	Model      string
	Inputs     []Input
	Base64     bool
	Dimensions int // 0 is all
}

// ParseEmbedding checks all that can be checked without the model. Its error is an *Error.
func ParseEmbedding(body []byte) (EmbeddingRequest, error) {
	const maxDimensions = 1 << 16
	return parse(body, func(o object) EmbeddingRequest {
		return EmbeddingRequest{
			Model:      readModel(o),
			Inputs:     readInputs(o.get("input").required(), maxInputs),
			Base64:     o.get("encoding_format").oneOf("float", "base64") == "base64",
			Dimensions: or(o.get("dimensions").integer(1, maxDimensions), 0),
		}
	})
}
