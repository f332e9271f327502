package prompt

import (
	"strings"

	"github.com/ardanlabs/jinja"
)

// values returns the template's variables. They are made anew for each rendering, since a template can change them.
func (r run) values(turns []turn, tools []Tool, f folds) (map[string]jinja.Value, error) {
	values := map[string]jinja.Value{"add_generation_prompt": jinja.NewBool(true), "tools": jinja.None(), "documents": jinja.None()}
	mask := r.masks.text
	for name, text := range r.Variables {
		value, err := fromJSON(string(text), r.masks.keepingTags)
		if err != nil {
			return nil, badRequest(variablesField, "the template variable %s %w", name, err)
		}
		values[name] = value
	}
	if r.ToolsAsText {
		mask = unmasked // until the list is part of a message
	}
	list, err := toolValues(tools, mask)
	if err != nil {
		return nil, err
	}
	listAsText := ""
	if r.ToolsAsText {
		listAsText = describeTools(list)
	} else if list != nil {
		values["tools"] = jinja.NewList(list)
	}
	turns = r.fold(turns, listAsText, f)
	messages := make([]jinja.Value, len(turns))
	for i, t := range turns {
		messages[i] = with(t.value(r.masks), "content", r.content(t))
	}
	values["messages"] = jinja.NewList(messages)
	for name, token := range map[string]string{"bos_token": r.BOS, "eos_token": r.EOS} {
		if token != "" {
			values[name] = jinja.NewString(token)
		}
	}
	addPythonBuiltins(values)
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

func toolValues(tools []Tool, mask mask) (values []jinja.Value, err error) {
	for i, tool := range tools {
		function := dict("name", mask(tool.Name), "description", mask(tool.Description))
		if isSet(tool.Parameters) {
			parameters, err := fromJSON(string(tool.Parameters), mask)
			if err != nil {
				return nil, badRequest(parametersField(i), "the schema of %s %w", tool.Name, err)
			}
			with(function, "parameters", parameters)
		}
		values = append(values, with(dict("type", "function"), "function", function))
	}
	return values, nil
}

// value has all but the content.
func (t turn) value(m masks) jinja.Value {
	reasoning := m.text(t.Reasoning)
	d := dict("role", string(t.Role), "name", m.text(t.Name), "tool_call_id", m.text(t.ToolCallID), "reasoning_content", reasoning, "thinking", reasoning)
	var calls []jinja.Value
	for _, call := range t.ToolCalls {
		calls = append(calls, with(dict("id", m.text(call.ID), "type", "function"), "function", call.function(m.text)))
	}
	if calls != nil {
		with(d, "tool_calls", jinja.NewList(calls))
	}
	return d
}

// function has the arguments as an object, or as a string if they are not JSON.
func (call ToolCall) function(mask mask) jinja.Value {
	arguments, err := fromJSON(call.Arguments, mask)
	if strings.TrimSpace(call.Arguments) == "" {
		arguments = jinja.NewDict()
	} else if err != nil {
		arguments = jinja.NewString(mask(call.Arguments))
	}
	return with(dict("name", mask(call.Name)), "arguments", arguments)
}
