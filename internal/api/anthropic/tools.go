package anthropic

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

// toolbox is a request's tools, as the conversation loads and removes them.
type toolbox struct {
	tools []tool
	named map[string]int
	// absent names the tools that Anthropic's servers would run, such as web_search.
	absent []string
	// searches is set by Anthropic's own search for tools. Nothing else would load the deferred ones.
	searches bool
}

type tool struct {
	prompt.Tool
	deferred bool // it is offered only once the conversation refers to it
	loaded   bool
	removed  bool
}

// trainedTools start the types of tools that a client runs, and whose schemas only Claude knows.
var trainedTools = []string{"bash_", "text_editor_", "computer_", "browser_", "memory_"}

func readTools(f request.Field) *toolbox {
	b := &toolbox{named: map[string]int{}, tools: make([]tool, 0, f.Count(0, request.MaxTools))}
	f.Each(func(f request.Field) { b.define(f.Object(), false) })
	return b
}

// define returns the tool's name. In the conversation, a definition may replace an earlier one.
func (b *toolbox) define(o request.Object, inConversation bool) (name string) {
	kind := o.Get("type")
	switch name = o.Get("name").ShortText(request.MaxNameBytes); {
	case len(b.tools)+len(b.absent) >= request.MaxTools:
		o.Fail("is past the limit of %d tools", request.MaxTools)
	case kind.Text() == "" || kind.Str == "custom" || o.Get("input_schema").Given():
		t := tool{Tool: readTool(o), deferred: o.Get("defer_loading").Flag() || inConversation}
		if at, known := b.named[name]; !known {
			b.named[name], b.tools = len(b.tools), append(b.tools, t)
		} else if b.tools[at] = t; !inConversation {
			o.Get("name").Fail("is %q, as an earlier tool's is: rename one", name)
		}
	case slices.ContainsFunc(trainedTools, func(prefix string) bool { return strings.HasPrefix(kind.Str, prefix) }):
		kind.Unsupported("only Claude knows this tool's parameters, so give it a description and an input_schema")
	case strings.HasPrefix(kind.Str, "tool_search_"):
		b.searches = true
	default:
		b.absent = append(b.absent, cmp.Or(name, request.Excerpt(kind.Str)))
	}
	return name
}

func readTool(o request.Object) prompt.Tool {
	t := prompt.Tool{
		Name: o.Get("name").Required().Str, Description: o.Get("description").Text(),
		Parameters: o.Get("input_schema").Required().RawObject(), Strict: o.Get("strict").Flag(),
	}
	if examples := o.Get("input_examples"); examples.Is(examples.IsArray(), "an array") && !examples.IsEmpty() {
		t.Description = joinParagraphs(t.Description, "Examples of input: "+examples.Raw)
	}
	return t
}

// absenceNote keeps a model that was asked to search, say, from making up results.
func (b *toolbox) absenceNote() string {
	if len(b.absent) == 0 {
		return ""
	}
	return "These tools are not available here: " + strings.Join(b.absent, ", ") + ". If a request needs one, say so."
}

// load offers a tool, and returns what the model is told at that place. A definition
// is written only once, so that many short references cannot make a long text.
func (b *toolbox) load(name string) string {
	at, known := b.named[name]
	if !known {
		return "The tool " + request.Excerpt(name) + " is not available."
	}
	t := &b.tools[at]
	isNew := t.deferred && !t.loaded
	if t.loaded, t.removed = true, false; !isNew {
		return "The tool " + name + " is available."
	}
	return "The tool " + strconv.Quote(name) + " is now available. " + joinParagraphs(t.Description, "Its parameters: "+string(t.Parameters))
}

// add is load for the tool of a tool_addition block.
func (b *toolbox) add(o request.Object) string {
	if o.Get("type").Text() == "tool_definition" {
		return b.load(b.define(o.Get("definition").Required().Object(), true))
	}
	return b.load(o.Either("name", "server_name").Required().Text())
}

func (b *toolbox) remove(name string) {
	if at, known := b.named[name]; known {
		b.tools[at].removed = true
	}
}

// callable leaves a tool that was loaded out of the list at the top of the prompt, which
// keeps the cache. But a template explains calls only if that list has something.
func (b *toolbox) callable(chosen string) (tools []prompt.Tool) {
	hasList := slices.ContainsFunc(b.tools, func(t tool) bool { return !t.deferred && !t.removed })
	for _, t := range b.tools {
		if !t.removed && (!t.deferred || t.loaded || b.searches || t.Name == chosen) {
			t.Unlisted = t.deferred && t.loaded && hasList && !b.searches
			tools = append(tools, t.Tool)
		}
	}
	return tools
}

var toolModes = map[string]prompt.ToolMode{"none": prompt.ToolsNone, "any": prompt.ToolsRequired, "tool": prompt.ToolsRequired}

// offer sets a request's tools and its choice among them.
func (b *toolbox) offer(choice request.Field, r *prompt.Request) {
	if o := choice.Object(); o.Len() > 0 {
		kind := o.Get("type").Required().OneOf("auto", "any", "tool", "none")
		r.ToolChoice.Mode, r.SingleCall = toolModes[kind], o.Get("disable_parallel_tool_use").Flag()
		if kind == "tool" {
			r.ToolChoice.Name = o.Get("name").Required().ShortText(request.MaxNameBytes)
		}
	}
	r.Tools = b.callable(r.ToolChoice.Name)
	if r.ToolChoice.Mode == prompt.ToolsRequired && (slices.Contains(b.absent, r.ToolChoice.Name) || len(b.absent) > 0 && len(r.Tools) == 0) {
		choice.Unsupported("it requires " + cmp.Or(r.ToolChoice.Name, b.absent[0]) + ", which only Anthropic's servers can run: offer a tool that the client runs")
	}
}
