package openai

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/weft/weft/internal/llm/prompt"
)

const maxTools = 512

// ChatRequest is a request to /v1/chat/completions.
type ChatRequest struct {
	Generation
	Chat prompt.Request
}

// ParseChat checks all that can be checked without the model. Its error is an *Error.
func ParseChat(body []byte) (ChatRequest, error) {
	return parse(body, func(o object) ChatRequest {
		r := ChatRequest{Generation: readGeneration(o, 0), Chat: prompt.Request{
			Messages:   readMessages(o.get("messages").required()),
			Tools:      list(o.get("tools"), 0, maxTools, readTool),
			SingleCall: o.get("parallel_tool_calls").isOff(),
			Variables:  readVariables(o),
		}}
		_, r.Chat.Schema = readSchema(o)
		readToolChoice(o.get("tool_choice"), &r.Chat)
		r.LogProbs, r.TopLogProbs = o.get("logprobs").flag(), o.get("top_logprobs").integer(0, maxTopLogProbs, 0)
		if r.TopLogProbs > 0 && !r.LogProbs {
			o.get("top_logprobs").fail("needs logprobs to be true")
		}
		checkBestOf(o.get("best_of"), r.Choices)
		o.refuse(lackedInChat)
		return r
	})
}

// readFunction opens the wrapper that tools, calls and choices all have. Clients
// that were written for the Responses API leave it out.
func readFunction(o object) (function object, name string) {
	o.get("type").oneOf("function")
	if function = o; o.get("function").given() || !o.get("name").given() {
		function = o.get("function").required().object()
	}
	return function, function.get("name").required().shortText(maxNameBytes)
}

func readTool(f field) prompt.Tool {
	function, name := readFunction(f.object())
	return prompt.Tool{
		Name: name, Description: function.get("description").text(),
		Parameters: function.either("parameters", "input_schema").rawObject(), Strict: function.get("strict").flag(),
	}
}

var toolModes = map[string]prompt.ToolMode{"none": prompt.ToolsNone, "required": prompt.ToolsRequired, "any": prompt.ToolsRequired}

func readToolMode(f field) prompt.ToolChoice {
	return prompt.ToolChoice{Mode: toolModes[f.oneOf("auto", "none", "required", "any")]}
}

// readToolChoice sets a request's choice, and drops the tools that it does not allow.
func readToolChoice(f field, r *prompt.Request) {
	if f.isEmpty() {
		return
	}
	if !f.IsObject() {
		r.ToolChoice = readToolMode(f)
		return
	}
	switch o := f.object(); o.get("type").Str {
	case "auto", "none", "required", "any":
		r.ToolChoice = readToolMode(o.get("type"))
	case "allowed_tools":
		o = o.get("allowed_tools").required().object()
		r.ToolChoice = readToolMode(o.get("mode"))
		allowed := list(o.get("tools").required(), 0, maxTools, func(f field) string {
			_, name := readFunction(f.object())
			if !slices.ContainsFunc(r.Tools, func(t prompt.Tool) bool { return t.Name == name }) {
				f.fail("names %q, which is not among the tools", Excerpt(name))
			}
			return name
		})
		r.Tools = slices.DeleteFunc(r.Tools, func(t prompt.Tool) bool { return !slices.Contains(allowed, t.Name) })
	default:
		_, name := readFunction(o)
		r.ToolChoice = prompt.ToolChoice{Mode: prompt.ToolsRequired, Name: name}
	}
}

// readVariables returns the template's variables. Those that the request names
// itself come before those that its reasoning fields imply.
func readVariables(o object) map[string]json.RawMessage {
	variables := map[string]json.RawMessage{}
	effort, enabled := readReasoning(o)
	if effort != "" {
		variables["reasoning_effort"] = json.RawMessage(strconv.Quote(effort))
	}
	if enabled != nil {
		variables["enable_thinking"] = json.RawMessage(strconv.FormatBool(*enabled))
	}
	for _, m := range o.get("chat_template_kwargs").object().members {
		variables[m.key] = json.RawMessage(m.value.Raw)
	}
	return variables
}

// readReasoning takes the fields that say whether and how hard to think: OpenAI's
// reasoning_effort, OpenRouter's reasoning, DeepSeek's thinking and Qwen's enable_thinking.
func readReasoning(o object) (effort string, enabled *bool) {
	level, toggle := o.get("reasoning_effort"), o.get("enable_thinking")
	if f := o.either("reasoning", "thinking"); f.IsBool() {
		toggle = f
	} else if f.given() {
		settings := f.object()
		settings.refuse(lackedInReasoning)
		if f := settings.get("effort"); f.given() {
			level = f
		}
		if f := settings.get("enabled"); f.given() {
			toggle = f
		}
		if kind := settings.get("type").oneOf("enabled", "adaptive", "disabled"); kind != "" {
			enabled = new(kind != "disabled")
		}
	}
	effort = level.oneOf("none", "minimal", "low", "medium", "high", "xhigh", "max")
	if toggle.given() {
		enabled = new(toggle.flag())
	} else if effort != "" && enabled == nil {
		enabled = new(effort != "none")
	}
	return effort, enabled
}
