// Package responses is the wire format of OpenAI's Responses API, and the store of the
// responses that a later request may continue. It knows no model and does no I/O.
package responses

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

// Request asks for the next response in a conversation.
type Request struct {
	request.Chat
	// StoredImageBytes is the size of the images that came from the store, and not in the body.
	StoredImageBytes int64

	settings  settings
	history   History
	items     []item // the whole conversation, without the instructions
	callables []callable
	// encrypted is set if reasoning is to come with encrypted_content.
	encrypted bool
}

// reader is the state of one Parse.
type reader struct {
	Request
	declared int // tools so far, wherever they stood
}

// maxRepeatedBytes bounds what a response repeats of its request, since every keep-alive does so again.
const maxRepeatedBytes = 1 << 20

var lacked = []request.Lacked{
	{Name: "background", Neutral: request.Off, Advice: "leave it out, and wait for the response or stream it"},
	{Name: "conversation", Neutral: request.Empty, Advice: "use previous_response_id, or send the whole conversation in input"},
	{Name: "prompt", Neutral: request.Empty, Advice: "put the text in instructions or input"},
	{Name: "moderation", Neutral: request.Empty, Advice: "leave it out"},

	// These are chat completions' names.
	{Name: "messages", Neutral: request.Empty, Advice: "use input"},
	{Name: "response_format", Neutral: request.Empty, Advice: "use text.format"},
	{Name: "reasoning_effort", Neutral: request.Empty, Advice: "use reasoning.effort"},
	{Name: "n", Neutral: `[1]`, Advice: "send a request for each answer"},
	{Name: "n_cmpl", Neutral: `[1]`, Advice: "send a request for each answer"},
}

// Parse checks all that can be checked without the model, and takes from history what
// the body refers to. Its error is a *request.Error.
func Parse(body []byte, history History) (*Request, error) {
	r := &reader{Request: Request{history: history}}
	if _, err := request.Parse(body, func(o request.Object) struct{} { r.read(o); return struct{}{} }); err != nil {
		if e := err.(*request.Error); e.Param == "previous_response_id" && e.Code == "invalid_value" { //nolint:errorlint // Parse does not wrap
			e.Code = "previous_response_not_found"
		}
		return nil, err
	}
	return &r.Request, nil
}

func (r *reader) read(o request.Object) {
	o.Refuse(lacked)
	r.Generation = openai.ReadGeneration(o, 0)
	r.MaxTokens = request.Or(o.Get("max_output_tokens").Limit(1), r.MaxTokens)
	r.readInclude(o)
	o.Get("truncation").OneOf("auto", "disabled")
	r.settings = settings{
		Instructions: openai.Nullable(o.Get("instructions").Text()), PreviousID: openai.Nullable(o.Get("previous_response_id").Text()),
		Store: !o.Get("store").IsOff(), ParallelToolCalls: !o.Get("parallel_tool_calls").IsOff(),
		Temperature: r.Temperature, TopP: r.TopP, TopLogProbs: r.TopLogProbs, Truncation: "disabled",
		Metadata: readMetadata(o.Get("metadata")), Reasoning: readReasoning(o.Get("reasoning").Object()),
		Tools: r.readTools(o.Get("tools"), false),
	}
	if r.MaxTokens > 0 {
		r.settings.MaxOutputTokens = &r.MaxTokens
	}
	chat := &r.Chat.Chat
	chat.SingleCall, chat.Variables = !r.settings.ParallelToolCalls, openai.ReadVariables(o.Get("chat_template_kwargs"))
	chat.Reasoning.Effort = string(r.settings.Reasoning.Effort)
	r.readText(o.Get("text").Object())
	if r.readConversation(o); !r.fits(o.Get("input")) {
		return
	}
	chat.Messages = messagesOf(string(r.settings.Instructions), r.items)
	r.callables = callablesOf(r.settings.Tools)
	for _, it := range r.items {
		if r.addCallables(o.Get("input"), it.tools); it.kind == effortItem {
			chat.Reasoning.Effort = it.text
		}
	}
	r.readToolChoice(o.Get("tool_choice"))
	for _, c := range r.callables {
		chat.Tools = append(chat.Tools, c.tool())
	}
	if len(o.Get("instructions").Raw)+len(o.Get("tools").Raw)+len(o.Get("text").Raw) > maxRepeatedBytes {
		r.settings.Instructions, r.settings.Tools, r.settings.Text.Format.Schema = "", []tool{}, nil
	}
}

// readInclude passes over the names that only hosted tools would fill.
func (r *reader) readInclude(o request.Object) {
	const most = 64
	include := request.List(o.Get("include"), 0, most, request.Field.Text)
	r.encrypted = slices.Contains(include, "reasoning.encrypted_content")
	r.TopLogProbs = o.Get("top_logprobs").Integer(0, request.MaxTopLogProbs, 0)
	r.LogProbs = r.TopLogProbs > 0 || slices.Contains(include, "message.output_text.logprobs")
}

func readReasoning(o request.Object) reasoning {
	r := reasoning{Effort: openai.Nullable(o.Get("effort").OneOf("none", "minimal", "low", "medium", "high", "xhigh", "max"))}
	if summary := o.Either("summary", "generate_summary").OneOf("auto", "concise", "detailed", "none"); summary != "" && summary != "none" {
		r.Summary = "detailed"
	}
	return r
}

// readText takes verbosity and does nothing with it. It is a hint, which Codex sends unasked.
func (r *reader) readText(o request.Object) {
	o.Get("verbosity").OneOf("low", "medium", "high")
	f := o.Get("format").Object()
	schema, isJSON := openai.ReadFormat(f)
	echo := &r.settings.Text.Format
	switch {
	case schema != nil:
		*echo = format{Type: "json_schema", Name: f.Get("name").ShortText(request.MaxNameBytes), Schema: schema, Strict: new(f.Get("strict").Flag())}
	case isJSON:
		echo.Type, schema = "json_object", json.RawMessage(prompt.AnyObject)
	default:
		echo.Type = "text"
	}
	r.Chat.Chat.Schema = schema
}

// readMetadata has OpenAI's limits.
func readMetadata(f request.Field) map[string]string {
	const mostPairs, longestKey, longestValue = 16, 64, 512
	metadata, o := map[string]string{}, f.Object()
	if o.Len() > mostPairs {
		f.Fail("has more than %d keys", mostPairs)
		return nil
	}
	for key, value := range o.All() {
		if metadata[key] = value.Text(); utf8.RuneCountInString(key) > longestKey || utf8.RuneCountInString(value.Str) > longestValue {
			value.Fail("is too long: a key may have %d characters, and a value %d", longestKey, longestValue)
		}
	}
	return metadata
}

var ownParams = map[string]string{"messages": "input", "response_format": "text.format", "reasoning_effort": "reasoning.effort"}

// Explain gives an error in preparing the prompt this API's names, for it has those of chat completions.
func (r *Request) Explain(e *request.Error) *request.Error {
	if !strings.HasPrefix(e.Message, e.Param) {
		return e
	}
	root := e.Param[:strings.IndexAny(e.Param+".", ".[")]
	param := ownParams[root]
	subject := param
	// The index counts the tools that the model is offered, which are not those of the body.
	var at int
	if _, err := fmt.Sscanf(e.Param, "tools[%d]", &at); err == nil && at < len(r.callables) {
		param, subject = "tools", fmt.Sprintf("the tool %q", request.Excerpt(r.callables[at].name))
	}
	if param == "" {
		return e
	}
	return &request.Error{Status: e.Status, Code: e.Code, Param: param, Message: subject + e.Message[len(e.Param):]}
}
