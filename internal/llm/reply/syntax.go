package reply

import (
	"crypto/rand"
	"slices"
	"strings"
)

// Syntax is how a family of models writes a call of a tool.
type Syntax int

// The syntaxes.
const (
	NoCalls     Syntax = iota
	Hermes             // <tool_call>{"name": "f", "arguments": {}}</tool_call>
	Llama              // {"name": "f", "parameters": {}}, perhaps after <|python_tag|>
	MistralList        // [TOOL_CALLS][{"name": "f", "arguments": {}, "id": "123456789"}]
	MistralArgs        // [TOOL_CALLS]f[CALL_ID]123456789[ARGS]{}
)

// The markers in a reply.
const (
	ThinkOpen    = "<think>"
	ThinkClose   = "</think>"
	HermesOpen   = "<tool_call>"
	HermesClose  = "</tool_call>"
	PythonTag    = "<|python_tag|>"
	MistralCalls = "[TOOL_CALLS]"
	MistralID    = "[CALL_ID]"
	MistralArg   = "[ARGS]"
)

// MistralIDLength is how many letters and digits Mistral's templates demand of an id.
const MistralIDLength = 9

var syntaxes = [...]struct {
	open, close, argumentsKey string
	more                      []string
}{
	NoCalls:     {},
	Hermes:      {open: HermesOpen, close: HermesClose, argumentsKey: "arguments"},
	Llama:       {open: PythonTag, close: ";", argumentsKey: "parameters"},
	MistralList: {open: MistralCalls, close: "]", argumentsKey: "arguments"},
	MistralArgs: {open: MistralCalls, more: []string{MistralID, MistralArg}},
}

// Open is the marker that begins a call.
func (s Syntax) Open() string { return syntaxes[s].open }

// Header is what a model is trained to write between the marker and the arguments.
func (s Syntax) Header(name string) string {
	if s == MistralArgs {
		return name
	}
	return `{"name": "` + name + `", "` + syntaxes[s].argumentsKey + `": `
}

// Headers is Header, and the other ways in which models begin a call that has no marker.
func (s Syntax) Headers(name string) []string {
	if s != Llama {
		return []string{s.Header(name)}
	}
	var headers []string
	for _, opening := range []string{`{`, `{"type": "function", `} {
		for _, key := range []string{"parameters", "arguments"} {
			header := opening + `"name": "` + name + `", "` + key + `": `
			headers = append(headers, header, strings.ReplaceAll(header, " ", ""))
		}
	}
	return headers
}

// IsMistral reports whether ids have MistralIDLength letters and digits.
func (s Syntax) IsMistral() bool { return s == MistralList || s == MistralArgs }

// IsMarker reports whether a control token so spelled is part of a reply's text.
func (s Syntax) IsMarker(spelling string) bool {
	row := &syntaxes[s]
	switch spelling {
	case "":
		return false
	case ThinkOpen, ThinkClose, row.open, row.close:
		return true
	}
	return slices.Contains(row.more, spelling)
}

// newID ignores the id that a model wrote, which comes too late for a stream and is seldom unique.
func (s Syntax) newID() string {
	if s.IsMistral() {
		return rand.Text()[:MistralIDLength]
	}
	return "call_" + rand.Text()
}
