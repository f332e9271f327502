package openai

import (
	"encoding/json"
	"slices"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

// ParseChat checks all that can be checked without the model. Its error is a *request.Error.
func ParseChat(body []byte) (request.Chat, error) {
	return request.Parse(body, func(o request.Object) request.Chat {
		r := request.Chat{Generation: ReadGeneration(o, 0), Chat: prompt.Request{
			Messages:   readMessages(o.Get("messages").Required()),
			Tools:      request.List(o.Get("tools"), 0, request.MaxTools, ReadTool),
			SingleCall: o.Get("parallel_tool_calls").IsOff(),
			Variables:  ReadVariables(o.Get("chat_template_kwargs")),
			Reasoning:  readReasoning(o),
		}}
		r.Chat.Continue = readContinue(o, r.Chat.Messages)
		_, r.Chat.Schema = readSchema(o)
		ReadToolChoice(o.Get("tool_choice"), &r.Chat)
		r.LogProbs, r.TopLogProbs = o.Get("logprobs").Flag(), o.Get("top_logprobs").Integer(0, request.MaxTopLogProbs, 0)
		if r.TopLogProbs > 0 && !r.LogProbs {
			o.Get("top_logprobs").Fail("needs logprobs to be true")
		}
		checkBestOf(o.Get("best_of"), r.Choices)
		o.Refuse(lackedInChat)
		return r
	})
}

// readFunction opens the wrapper that tools, calls and choices all have. Clients
// that were written for the Responses API leave it out.
func readFunction(o request.Object) (function request.Object, name string) {
	o.Get("type").OneOf("function")
	if function = o; o.Get("function").Given() || !o.Get("name").Given() {
		function = o.Get("function").Required().Object()
	}
	return function, function.Get("name").Required().ShortText(request.MaxNameBytes)
}

// ReadTool takes a function, with or without its wrapper.
func ReadTool(f request.Field) prompt.Tool {
	function, name := readFunction(f.Object())
	return prompt.Tool{
		Name: name, Description: function.Get("description").Text(),
		Parameters: function.Either("parameters", "input_schema").RawObject(), Strict: function.Get("strict").Flag(),
	}
}

var toolModes = map[string]prompt.ToolMode{"none": prompt.ToolsNone, "required": prompt.ToolsRequired, "any": prompt.ToolsRequired}

func readToolMode(f request.Field) prompt.ToolChoice {
	return prompt.ToolChoice{Mode: toolModes[f.OneOf("auto", "none", "required", "any")]}
}

// ReadToolChoice sets a request's choice, and drops the tools that it does not allow.
func ReadToolChoice(f request.Field, r *prompt.Request) {
	if f.IsEmpty() {
		return
	}
	if !f.IsObject() {
		r.ToolChoice = readToolMode(f)
		return
	}
	switch o := f.Object(); o.Get("type").Str {
	case "auto", "none", "required", "any":
		r.ToolChoice = readToolMode(o.Get("type"))
	case "allowed_tools":
		o = o.Get("allowed_tools").Required().Object()
		r.ToolChoice = readToolMode(o.Get("mode"))
		allowed := request.List(o.Get("tools").Required(), 0, request.MaxTools, func(f request.Field) string {
			_, name := readFunction(f.Object())
			if !slices.ContainsFunc(r.Tools, func(t prompt.Tool) bool { return t.Name == name }) {
				f.Fail("names %q, which is not among the tools", request.Excerpt(name))
			}
			return name
		})
		r.Tools = slices.DeleteFunc(r.Tools, func(t prompt.Tool) bool { return !slices.Contains(allowed, t.Name) })
	default:
		_, name := readFunction(o)
		r.ToolChoice = prompt.ToolChoice{Mode: prompt.ToolsRequired, Name: name}
	}
}

// ReadVariables takes an object of values for the chat template.
func ReadVariables(f request.Field) (variables map[string]json.RawMessage) {
	for name, value := range f.Object().All() {
		if variables == nil {
			variables = map[string]json.RawMessage{}
		}
		variables[name] = json.RawMessage(value.Raw)
	}
	return variables
}

// readContinue takes vLLM's two flags. Without a generation prompt, all that a model
// can usefully do is go on with its own last message.
func readContinue(o request.Object, messages []prompt.Message) bool {
	asked, opening := o.Get("continue_final_message"), o.Get("add_generation_prompt")
	endsWithAssistant := len(messages) > 0 && messages[len(messages)-1].Role == prompt.Assistant
	switch {
	case asked.Flag() && opening.Flag():
		asked.Fail("cannot go with add_generation_prompt, which starts a new message: set that to false")
	case asked.Flag() && !endsWithAssistant:
		asked.Fail("needs the last message to be the assistant's")
	case opening.IsOff() && (asked.IsOff() || !endsWithAssistant):
		opening.Unsupported("end the chat with the assistant's message and set continue_final_message, or " + useRawPrompt)
	}
	return asked.Flag() || opening.IsOff()
}

// readReasoning takes the fields that say whether and how hard to think: OpenAI's
// reasoning_effort, OpenRouter's reasoning, DeepSeek's thinking, Qwen's enable_thinking,
// and the budgets of vLLM and llama-server.
func readReasoning(o request.Object) (r prompt.Reasoning) {
	budget := o.Either("thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens", "thinking_budget")
	level, toggle := o.Get("reasoning_effort"), o.Get("enable_thinking")
	if f := o.Either("reasoning", "thinking"); f.IsBool() {
		toggle = f
	} else if f.Given() {
		settings := f.Object()
		if f := settings.Either("max_tokens", "budget_tokens"); f.Given() {
			budget = f
		}
		if f := settings.Get("effort"); f.Given() {
			level = f
		}
		if f := settings.Get("enabled"); f.Given() {
			toggle = f
		}
		if kind := settings.Get("type").OneOf("enabled", "adaptive", "disabled"); kind != "" {
			r.Enabled = new(kind != "disabled")
		}
	}
	r.Effort = level.OneOf("none", "minimal", "low", "medium", "high", "xhigh", "max")
	if toggle.Given() {
		r.Enabled = new(toggle.Flag())
	}
	if r.Budget = request.Or(budget.Limit(0), 0); budget.Given() && budget.Scalar().Num == 0 {
		r.Enabled = new(false)
	}
	return r
}
