// Package anthropic is the wire format of Anthropic's Messages API. It knows no model and does no I/O.
package anthropic

import (
	"cmp"
	"encoding/json"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

// Request asks for a message, or for a count of its prompt's tokens.
type Request struct {
	request.Chat
	// WarmsCache is set by a max_tokens of 0. MaxTokens is then 1, and that token is not shown.
	WarmsCache bool
}

var lacked = []request.Lacked{
	{Name: "mcp_servers", Neutral: request.Empty, Advice: "the server contacts no other, so call their tools from the client"},
	{Name: "thread", Neutral: request.Empty, Advice: "send the whole conversation in messages"},
}

// Parse checks all that can be checked without the model. Its error is a *request.Error.
func Parse(body []byte) (Request, error) {
	return request.Parse(body, func(o request.Object) (r Request) {
		limit := o.Get("max_tokens")
		r.Generation = request.Generation{
			Model: request.ReadModel(o), Stream: o.Get("stream").Flag(), MaxTokens: request.Or(limit.Limit(0), 0),
			Stop: request.ReadStop(o.Get("stop_sequences")), Sampling: request.ReadSampling(o),
		}
		if r.WarmsCache = limit.Given() && limit.Scalar().Num == 0; r.WarmsCache {
			r.MaxTokens = 1
		}
		output := o.Get("output_config").Object()
		c := conversation{tools: readTools(o.Get("tools")), effort: readEffort(output)}
		c.read(o.Get("system"), o.Get("messages").Required())
		r.Chat.Chat = prompt.Request{Messages: c.messages, Continue: c.continues, Reasoning: readThinking(o.Get("thinking").Object(), c.effort)}
		c.tools.offer(o.Get("tool_choice"), &r.Chat.Chat)
		format := output.Get("format")
		if !format.Given() {
			format = o.Get("output_format") // its name while it was in beta
		}
		r.Chat.Chat.Schema = readFormat(format.Object())
		o.Refuse(lacked)
		return r
	})
}

func readEffort(output request.Object) string {
	return output.Get("effort").OneOf("low", "medium", "high", "xhigh", "max")
}

// readThinking leaves it to the model's template if the request does not say.
func readThinking(o request.Object, effort string) prompt.Reasoning {
	if o.Len() == 0 {
		return prompt.Reasoning{Effort: effort}
	}
	if o.Get("type").Required().OneOf("enabled", "adaptive", "between_tools", "disabled") == "disabled" {
		return prompt.Reasoning{Enabled: new(false)}
	}
	return prompt.Reasoning{Enabled: new(true), Effort: effort, Budget: request.Or(o.Get("budget_tokens").Limit(1), 0)}
}

func readFormat(o request.Object) json.RawMessage {
	if o.Len() == 0 {
		return nil
	}
	o.Get("type").Required().OneOf("json_schema")
	return o.Get("schema").Required().RawObject()
}

// HasToolImages reports whether a tool's result has an image.
func (r Request) HasToolImages() bool {
	for _, m := range r.Chat.Chat.Messages {
		if m.Role == prompt.ToolResult && len(m.Images) > 0 {
			return true
		}
	}
	return false
}

// DropToolImages is for a model that cannot read images. An agent sends its tools' results
// again in every turn, so refusing one would end the session. The model is told instead.
func (r Request) DropToolImages() {
	for i := range r.Chat.Chat.Messages {
		if m := &r.Chat.Chat.Messages[i]; m.Role == prompt.ToolResult && len(m.Images) > 0 {
			m.Content, m.Images = joinParagraphs(m.Content, "[An image was left out, since you cannot read images.]"), nil
		}
	}
}

func joinParagraphs(a, b string) string {
	if a == "" || b == "" {
		return cmp.Or(a, b)
	}
	return a + "\n\n" + b
}
