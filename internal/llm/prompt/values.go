package prompt

import (
	"slices"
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
	values["messages"] = jinja.NewList(r.messages(turns))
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
