package responses

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

// The types of the items that call a tool.
const (
	functionCall = "function_call"
	customCall   = "custom_tool_call"
	searchCall   = "tool_search_call"
)

const (
	searchTool       = "tool_search"
	defaultNamespace = "functions"
	// customParameters makes a function of a custom tool, since that is all that models are trained to call.
	customParameters = `{"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"], "additionalProperties": false}`
	// maxDeclared is above MaxTools because each search for tools may find the same ones again.
	maxDeclared = 8 * request.MaxTools
)

// tool is a tool as a request declares it and a response repeats it.
type tool struct {
	Type        string          `json:"type"`
	Name        string          `json:"name,omitempty"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Strict      *bool           `json:"strict,omitempty"`
	Format      *grammar        `json:"format,omitempty"`
	Execution   string          `json:"execution,omitempty"`
	Tools       []tool          `json:"tools,omitzero"`
}

type grammar struct {
	Type       string `json:"type"`
	Syntax     string `json:"syntax"`
	Definition string `json:"definition"`
}

func (r *reader) readTools(f request.Field, nested bool) []tool {
	tools := request.List(f, 0, request.MaxTools, func(f request.Field) tool {
		if r.declared++; r.declared > maxDeclared {
			f.Fail("is past the limit of %d tools in a request", maxDeclared)
		}
		return r.readTool(f, nested)
	})
	if tools == nil {
		return []tool{}
	}
	return slices.DeleteFunc(tools, func(t tool) bool { return t.Type == "" })
}

// readTool returns no type for a tool that is left out.
func (r *reader) readTool(f request.Field, nested bool) tool {
	o := f.Object()
	toolType := o.Get("type")
	t := tool{Type: cmp.Or(toolType.Text(), "function"), Description: o.Get("description").Text()}
	switch {
	case t.Type == "function":
		function := openai.ReadTool(f)
		t.Name, t.Description, t.Parameters, t.Strict = function.Name, function.Description, function.Parameters, &function.Strict
	case t.Type == "custom":
		t.Name = o.Get("name").Required().ShortText(request.MaxNameBytes)
		if format := o.Get("format").Object(); format.Get("type").OneOf("text", "grammar") == "grammar" {
			t.Format = &grammar{"grammar", format.Get("syntax").Required().OneOf("lark", "regex"), format.Get("definition").Required().Text()}
		}
	case t.Type == "namespace" && !nested:
		t.Name, t.Tools = o.Get("name").Required().ShortText(request.MaxNameBytes), r.readTools(o.Get("tools").Required(), true)
	case t.Type == searchTool && o.Get("execution").OneOf("client", "server") == "client":
		t.Execution, t.Parameters = "client", o.Get("parameters").RawObject()
	case isOptional(t.Type):
		return tool{}
	default:
		toolType.Want("function, custom or a namespace of those: the server runs no tool itself, so offer this one as a function and run it in the client")
	}
	return t
}

// isOptional reports whether a tool is one that agents offer unasked, and that a model can
// answer without. Other hosted tools stand for data or servers which the caller counts on.
// A search for tools has nothing to find, since deferred tools are offered from the start.
func isOptional(toolType string) bool {
	return strings.HasPrefix(toolType, "web_search") || toolType == "image_generation" || toolType == searchTool
}

// callable is a tool as the model is offered it: a function, whatever it was declared as.
type callable struct {
	callType        string // of the item that calls it
	namespace, name string
	description     string
	parameters      string
	strict          bool
}

// qualified is the name that the model knows a tool by. Two underscores are how agents
// name the tools of MCP servers, so models have seen them.
func qualified(namespace, name string) string {
	if namespace == "" || namespace == defaultNamespace {
		return name
	}
	return strings.TrimSuffix(namespace, "__") + "__" + name
}

func (c callable) tool() prompt.Tool {
	t := prompt.Tool{Name: qualified(c.namespace, c.name), Description: c.description, Strict: c.strict}
	if c.parameters != "" {
		t.Parameters = json.RawMessage(c.parameters)
	}
	return t
}

func callablesOf(tools []tool) (all []callable) {
	for _, t := range tools {
		c := callable{callType: functionCall, name: t.Name, description: t.Description, parameters: string(t.Parameters), strict: t.Strict != nil && *t.Strict}
		switch t.Type {
		case "namespace":
			// Its description goes with the first of its tools, to be read once.
			for i, member := range callablesOf(t.Tools) {
				if member.namespace = t.Name; i == 0 {
					member.description = paragraphs(t.Description, member.description)
				}
				all = append(all, member)
			}
			continue
		case "custom":
			c.callType, c.parameters = customCall, customParameters
			c.description = paragraphs(t.Description, `Whatever is said above about JSON, pass the tool's raw text as the string "input".`+t.Format.describe())
		case searchTool:
			c.callType, c.name = searchCall, searchTool
		}
		all = append(all, c)
	}
	return all
}

func (g *grammar) describe() string {
	if g == nil {
		return ""
	}
	return " That text must match this " + g.Syntax + " grammar:\n" + g.Definition
}

func paragraphs(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "\n\n" + b
}

// addCallables adds the tools of an item. One that is declared again keeps its place.
func (r *reader) addCallables(input request.Field, more []callable) {
	for _, c := range more {
		if r.declared++; r.declared > 2*maxDeclared || len(r.callables) > request.MaxTools {
			input.Fail("declares too many tools: the limit is %d", request.MaxTools)
			return
		}
		if at := slices.IndexFunc(r.callables, func(old callable) bool { return old.name == c.name && old.namespace == c.namespace }); at >= 0 {
			r.callables[at] = c
		} else {
			r.callables = append(r.callables, c)
		}
	}
}

// readToolChoice drops the tools that the choice does not allow.
func (r *reader) readToolChoice(f request.Field) {
	const longest = 256 << 10 // since each response repeats it
	chat := &r.Chat.Chat
	if r.settings.ToolChoice = json.RawMessage(`"auto"`); len(f.Raw) > longest {
		f.Fail("has more than %d bytes", longest)
		return
	} else if f.Given() && !f.IsEmpty() {
		r.settings.ToolChoice = json.RawMessage(f.Raw)
	}
	if !f.IsObject() || f.IsEmpty() {
		openai.ReadToolChoice(f, chat)
		return
	}
	o := f.Object()
	if o.Get("type").Str != "allowed_tools" {
		if chosen := r.readChosen(o); len(chosen) != 1 {
			f.Fail("must name one function or custom tool, with its namespace if it has one: the server runs no tool itself")
		} else {
			chat.ToolChoice = prompt.ToolChoice{Mode: prompt.ToolsRequired, Name: r.callables[chosen[0]].tool().Name}
		}
		return
	}
	if o.Get("mode").OneOf("auto", "required") == "required" {
		chat.ToolChoice.Mode = prompt.ToolsRequired
	}
	allowed := make([]bool, len(r.callables))
	request.List(o.Get("tools").Required(), 0, request.MaxTools, func(f request.Field) struct{} {
		for _, at := range r.readChosen(f.Object()) {
			allowed[at] = true
		}
		return struct{}{}
	})
	kept := r.callables[:0]
	for at, c := range r.callables {
		if allowed[at] {
			kept = append(kept, c)
		}
	}
	r.callables = kept
}

// readChosen returns the indexes of the tools that part of a choice names.
func (r *reader) readChosen(o request.Object) (chosen []int) {
	toolType, name, namespace := o.Get("type").Required().Text(), o.Get("name").Text(), o.Get("namespace").Text()
	if function := o.Get("function"); function.Given() {
		name = function.Object().Get("name").Text() // as in chat completions
	} else if toolType == searchTool {
		name = searchTool
	}
	if toolType == "namespace" {
		namespace, name = name, ""
	}
	for i, c := range r.callables {
		if (c.name == name || toolType == "namespace") && cmp.Or(c.namespace, defaultNamespace) == cmp.Or(namespace, defaultNamespace) {
			chosen = append(chosen, i)
		}
	}
	if chosen == nil && !isOptional(toolType) {
		o.Fail("names %q, which is not among the tools: a tool in a namespace needs that too", request.Excerpt(cmp.Or(name, namespace, toolType)))
	}
	return chosen
}
