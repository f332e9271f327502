package request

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

	key   string
	index int // in the field's array, or -1 if the input is the whole field
}

// TextAt is the text at an index of an array in a request, or with -1 the whole field.
func TextAt(key string, index int, text string) Input {
	return Input{Text: text, key: key, index: index}
}

// Param is the input's path in its request.
func (in Input) Param() string {
	if in.index < 0 {
		return in.key
	}
	return in.key + "[" + strconv.Itoa(in.index) + "]"
}

// ReadInputs takes one input or an array of them.
func ReadInputs(o Object, key string, most int) []Input {
	f, index := o.Get(key).Required(), -1
	if !f.IsArray() || startsWithNumber(f.Raw[1:]) {
		return []Input{readInput(f, key, index)}
	}
	return List(f, 1, most, func(item Field) Input {
		index++
		return readInput(item, key, index)
	})
}

func startsWithNumber(text string) bool {
	return strings.ContainsAny(strings.TrimSpace(text)[:1], "-0123456789")
}

func readInput(f Field, key string, index int) Input {
	in := Input{Text: f.Str, key: key, index: index}
	if !f.IsText() && f.Is(f.IsArray(), "a string or an array of token ids") {
		in.Tokens = List(f, 1, maxTokens, ReadToken)
	}
	return in
}

// ReadToken takes a token's id.
func ReadToken(f Field) int32 {
	f.Is(f.Type == gjson.Number, "a token's id")
	return int32(f.Integer(0, math.MaxInt32, 0))
}

// Embedding asks for a vector of each input.
type Embedding struct {
	Model      string
	Inputs     []Input
	NoSpecial  bool // the inputs are whole, and are to get no special tokens
	Base64     bool
	Dimensions int    // 0 is all
	PromptName string // of one of the model's prompts, to go before each text
	Normalize  bool   // even the vectors of a model that keeps their lengths
	// Truncate, unless it is 0, cuts each text to so many tokens or to the context, where it would be refused.
	Truncate int
}
