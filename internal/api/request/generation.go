package request

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/runner"
)

// Generation says how to generate, whatever the prompt. A nil field was not given.
type Generation struct {
	Model        string
	Stream       bool
	IncludeUsage bool
	Choices      int // 0 is 1
	MaxTokens    int // 0 is no limit
	Stop         []string
	KeepStop     bool    // the stop string ends the text, and is not cut from it
	StopTokens   []int32 // end an answer, and are no part of it
	IgnoreEnd    bool
	LogProbs     bool
	TopLogProbs  int

	runner.Sampling
}

// Chat asks for the next message of a conversation.
type Chat struct {
	Generation
	Chat prompt.Request
}

// Usage is what a request has taken so far, over all its answers.
type Usage struct {
	Prompt    int // tokens, with those that were cached
	Cached    int // known when an answer ends
	Generated int // tokens, with those of reasoning
	Reasoning int

	// Load is the wait for the model. Prefill and Decode are those of the slowest answer.
	Load, Prefill, Decode time.Duration
}

// ReadModel is the name in the field model, or empty.
func ReadModel(o Object) string {
	if f := o.Get("model"); f.Text() != "" {
		return f.ShortText(maxModelBytes)
	}
	return ""
}

// ReadStop takes a stop string or an array of them.
func ReadStop(f Field) []string {
	one := func(f Field) string {
		if f.Text() == "" {
			return ""
		}
		return f.ShortText(maxStopBytes)
	}
	var stops []string
	if f.IsText() {
		stops = []string{one(f)}
	} else if f.Is(f.IsArray() || f.IsEmpty(), "a string or an array of strings") {
		stops = List(f, 0, MaxStops, one)
	}
	// Forms send an empty string for a box that was left blank.
	return slices.DeleteFunc(stops, func(s string) bool { return s == "" })
}
