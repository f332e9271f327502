package chat

import (
	"encoding/json"
	"strings"

	"github.com/ardanlabs/jinja"
)

// job is one rendering, as it is sent to the child process.
type job struct {
	Source, BOS, EOS string
	Guard            guard
	Limits           limits

	Messages  []Message
	Tools     []Tool
	Variables map[string]json.RawMessage
	// These make up for a template that has no place for tools, or for a system message.
	ToolsAsText, SystemAsText bool
}

// compiled is the child's latest template. Its jobs run one at a time.
var compiled struct {
	source   string
	template *jinja.Template
}

func compile(source string) (_ *jinja.Template, err error) {
	if compiled.template == nil || compiled.source != source {
		compiled.source = source
		compiled.template, err = jinja.Compile(simplify(source))
	}
	return compiled.template, err
}

// run renders in this process, with no limits.
func (j job) run() (rendering, error) {
	template, err := compile(j.Source)
	if err != nil {
		return rendering{}, err
	}
	values, err := j.values()
	if err != nil {
		return rendering{}, err
	}
	texts := []string{j.Source}
	for _, value := range values {
		mapStrings(value, func(text string) string {
			texts = append(texts, text)
			return text
		})
	}
	masker, originals, err := j.Guard.masker(texts)
	if err != nil {
		return rendering{}, err
	}
	for name, value := range values {
		values[name] = mapStrings(value, masker.Replace)
	}
	for name, token := range map[string]string{"bos_token": j.BOS, "eos_token": j.EOS} {
		if token != "" {
			values[name] = jinja.NewString(token)
		}
	}
	addPythonBuiltins(values)
	text, err := template.RenderValues(values)
	text, guarded := unmask(text, originals)
	return rendering{Text: text, Guarded: guarded}, err
}

// values returns the template's variables that come from the request.
func (j job) values() (map[string]jinja.Value, error) {
	values := map[string]jinja.Value{"add_generation_prompt": jinja.NewBool(true), "tools": jinja.None(), "documents": jinja.None()}
	for name, text := range j.Variables {
		value, err := fromJSON(string(text))
		if err != nil {
			return nil, badRequest(variablesField, "the template variable %s %w", name, err)
		}
		values[name] = value
	}
	tools, err := toolValues(j.Tools)
	if err != nil {
		return nil, err
	}
	if j.ToolsAsText {
		j.Messages = toolsAsText(j.Messages, tools)
	} else if tools != nil {
		values["tools"] = jinja.NewList(tools)
	}
	if j.SystemAsText {
		j.Messages = systemAsText(j.Messages)
	}
	messages := make([]jinja.Value, len(j.Messages))
	for i, m := range j.Messages {
		messages[i] = m.value()
	}
	values["messages"] = jinja.NewList(messages)
	return values, nil
}

// dict returns a dictionary of keys and values in turn, without the values that are empty.
func dict(pairs ...string) jinja.Value {
	d := jinja.NewDict()
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			d.AsDict().Set(pairs[i], jinja.NewString(pairs[i+1]))
		}
	}
	return d
}

func with(d jinja.Value, key string, value jinja.Value) jinja.Value {
	d.AsDict().Set(key, value)
	return d
}

func toolValues(tools []Tool) (values []jinja.Value, err error) {
	for i, tool := range tools {
		function := dict("name", tool.Name, "description", tool.Description)
		if isSet(tool.Parameters) {
			parameters, err := fromJSON(string(tool.Parameters))
			if err != nil {
				return nil, badRequest(parametersField(i), "the schema of %s %w", tool.Name, err)
			}
			with(function, "parameters", parameters)
		}
		values = append(values, with(dict("type", "function"), "function", function))
	}
	return values, nil
}

func (m Message) value() jinja.Value {
	d := dict("role", string(m.Role), "name", m.Name, "tool_call_id", m.ToolCallID, "reasoning_content", m.Reasoning, "thinking", m.Reasoning)
	with(d, "content", jinja.NewString(m.Content))
	var calls []jinja.Value
	for _, call := range m.ToolCalls {
		calls = append(calls, with(dict("id", call.ID, "type", "function"), "function", call.function()))
	}
	if calls != nil {
		with(d, "tool_calls", jinja.NewList(calls))
	}
	return d
}

// function has the arguments as an object, or as a string if they are not JSON.
func (call ToolCall) function() jinja.Value {
	arguments, err := fromJSON(call.Arguments)
	if strings.TrimSpace(call.Arguments) == "" {
		arguments = jinja.NewDict()
	} else if err != nil {
		arguments = jinja.NewString(call.Arguments)
	}
	return with(dict("name", call.Name), "arguments", arguments)
}

// mapStrings returns a copy of v with f applied to each string and key.
func mapStrings(v jinja.Value, f func(string) string) jinja.Value {
	switch {
	case v.IsString():
		return jinja.NewString(f(v.AsString()))
	case v.IsList():
		items := make([]jinja.Value, v.AsList().Len())
		for i, item := range v.AsList().Items {
			items[i] = mapStrings(item, f)
		}
		return jinja.NewList(items)
	case v.IsDict():
		d := jinja.NewDict()
		for _, key := range v.AsDict().Keys {
			with(d, f(key), mapStrings(v.AsDict().Data[key], f))
		}
		return d
	}
	return v
}
