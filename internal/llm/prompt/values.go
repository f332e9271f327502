package prompt

import (
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// values returns the template's variables. They are made anew for each rendering, since a template can change them.
func (r run) values(turns []turn, tools []Tool, f folds) (map[string]jinja.Value, error) {
	values := map[string]jinja.Value{"add_generation_prompt": jinja.NewBool(!r.NoOpening), "tools": jinja.None(), "documents": jinja.None()}
	mask := r.masks.text
	for name, text := range r.Variables {
		value, err := fromJSON(string(text), r.masks.keepingTags)
		if err != nil {
			return nil, badRequest(variablesField, "the template variable %s %w", name, err)
		}
		values[name] = value
	}
	if r.Habits.ListTools {
		mask = unmasked // until the list is part of a message
	}
	list, err := toolValues(tools, mask, !r.Verbatim)
	if err != nil {
		return nil, err
	}
	listAsText := ""
	switch {
	case r.Habits.ListTools:
		listAsText = describeTools(list, r.Habits)
	case r.Habits.ToolsAsFunctions && list != nil && r.Variables["functions"] == nil:
		values["functions"] = jinja.NewString(toJSON(jinja.NewList(list)))
		if r.Variables["datetime"] == nil {
			values["datetime"] = jinja.NewString(time.Now().Format("Jan 02 2006"))
		}
	case list != nil:
		values["tools"] = jinja.NewList(list)
	}
	turns = r.fold(turns, listAsText, f)
	messages := make([]jinja.Value, len(turns))
	for i, t := range turns {
		messages[i] = r.message(t)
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

// toolValues can say that parameters are an object, since some templates otherwise leave them out.
func toolValues(tools []Tool, mask mask, typed bool) (values []jinja.Value, err error) {
	for i, tool := range tools {
		function := dict("name", mask(tool.Name), "description", mask(tool.Description))
		if isSet(tool.Parameters) {
			parameters, err := fromJSON(string(tool.Parameters), mask)
			if err != nil {
				return nil, badRequest(parametersField(i), "the schema of %s %w", tool.Name, err)
			}
			if typed && parameters.IsDict() && !slices.Contains(parameters.AsDict().Keys, "type") {
				with(parameters, "type", jinja.NewString("object"))
			}
			with(function, "parameters", parameters)
		}
		values = append(values, with(dict("type", "function"), "function", function))
	}
	return values, nil
}

func (r run) message(t turn) jinja.Value {
	mask := r.masks.text
	d, reasoning := dict("role", string(t.Role), "name", mask(t.Name), "tool_call_id", mask(t.ToolCallID)), mask(t.Reasoning)
	content, fields := r.content(t), []string{"reasoning_content", "thinking"}
	switch field := r.Habits.Reasoning; {
	case field == inAllFields:
		fields = append(fields, "reasoning", "thought", "tool_plan")
	case field == inParts && reasoning != "":
		content = jinja.NewList(append([]jinja.Value{dict("type", "thinking", "thinking", reasoning)}, parts(content, "text")...))
	case field == inBlocks && t.Role == Assistant:
		blocks := append(parts(jinja.NewString(reasoning), "thoughts"), parts(content, "response")...)
		content = with(dict(), "blocks", jinja.NewList(blocks))
	}
	for _, field := range fields {
		if reasoning != "" {
			with(d, field, jinja.NewString(reasoning))
		}
	}
	var calls []jinja.Value
	for _, call := range t.ToolCalls {
		calls = append(calls, with(dict("id", mask(call.ID), "type", "function"), "function", with(dict("name", mask(call.Name)), "arguments", r.arguments(call))))
	}
	if calls != nil && r.Habits.WriteCalls && content.IsString() {
		content = jinja.NewString(content.AsString() + writeCalls(r.Habits.Calls, t.ToolCalls, mask))
	} else if calls != nil {
		with(d, "tool_calls", jinja.NewList(calls))
	}
	return with(d, "content", content)
}

// parts returns content as a list of parts, of which a string is one of the given type.
func parts(content jinja.Value, kind string) (list []jinja.Value) {
	if content.IsList() {
		for i := range content.AsList().Len() {
			list = append(list, content.AsList().Get(i))
		}
	} else if text := content.AsString(); text != "" {
		list = append(list, dict("type", kind, "text", text))
	}
	return list
}

var singleQuoter = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// arguments are a call's, as the template needs them.
func (r run) arguments(call ToolCall) jinja.Value {
	arguments := call.arguments(r.masks.text)
	if r.Habits.ArgumentsAsText && !arguments.IsString() {
		return jinja.NewString(toJSON(arguments))
	}
	if r.Habits.EscapeStrings && arguments.IsDict() {
		for key, value := range arguments.AsDict().Data {
			if value.IsString() {
				with(arguments, key, jinja.NewString(singleQuoter.Replace(value.AsString())))
			}
		}
	}
	return arguments
}

// arguments are an object, or a string if they are not JSON.
func (call ToolCall) arguments(mask mask) jinja.Value {
	if strings.TrimSpace(call.Arguments) == "" {
		return jinja.NewDict()
	}
	arguments, err := fromJSON(call.Arguments, mask)
	if err != nil {
		return jinja.NewString(mask(call.Arguments))
	}
	return arguments
}
