package responses

import (
	"strings"

	"github.com/weft/weft/internal/api/request"
)

// A conversation may hold what one body may, however much of it comes from the store.
const (
	maxTextBytes  = 8 << 20
	maxImageBytes = 48 << 20
)

// WhyNotStored is the same for every id, so that it tells nothing of other users.
const WhyNotStored = "a response is gone once it is deleted, room runs short or the server restarts, and is never there if it failed or had store set to false"

const notStored = "is %q, which is not stored: " + WhyNotStored + ": send the whole conversation in input"

func (r *reader) readConversation(o request.Object) {
	input := o.Get("input")
	if id := string(r.settings.PreviousID); id == "" {
		input.Required()
	} else if r.items = r.history.conversation(id); r.items == nil {
		o.Get("previous_response_id").Fail(notStored, request.Excerpt(id))
	}
	for i := range r.items {
		r.StoredImageBytes += r.items[i].imageBytes()
	}
	if input.IsText() {
		r.items = append(r.items, item{kind: userItem, text: input.Str})
	} else if input.Is(input.IsArray() || input.IsEmpty(), "a string or an array of items") {
		if items := request.List(input, 0, request.MaxMessages, r.readItem); r.items == nil {
			r.items = items
		} else {
			r.items = append(r.items, items...)
		}
	}
}

// fits must hold before texts are joined, since a few bytes of a body can refer to megabytes.
func (r *reader) fits(input request.Field) bool {
	var text, images int64
	for i := range r.items {
		text, images = text+r.items[i].textBytes(), images+r.items[i].imageBytes()
	}
	if len(r.items) <= request.MaxMessages && text <= maxTextBytes && images <= maxImageBytes {
		return true
	}
	input.Fail("makes a conversation of %d items, %d MiB of text and %d MiB of images, and the limits are %d, %d and %d: start a shorter one",
		len(r.items), text>>20, images>>20, request.MaxMessages, maxTextBytes>>20, maxImageBytes>>20)
	return false
}

func (r *reader) readItem(f request.Field) item {
	o := f.Object()
	switch itemType := o.Get("type"); itemType.Text() {
	case "":
		if o.Get("id").Given() && !o.Get("role").Given() {
			return r.readReference(o.Get("id"))
		}
		return readMessage(o)
	case "message":
		return readMessage(o)
	case "agent_message": // from another of Codex's agents
		return readContent(userItem, o.Get("content"))
	case "item_reference":
		return r.readReference(o.Get("id"))
	case "reasoning":
		return r.readThought(o)
	case functionCall, customCall:
		return readCall(o, qualified(o.Get("namespace").Text(), o.Get("name").Required().ShortText(request.MaxNameBytes)))
	case searchCall:
		return readCall(o, searchTool)
	case "function_call_output", "custom_tool_call_output":
		return readResult(o)
	case "tool_search_output":
		return r.readFoundTools(o)
	case "additional_tools":
		return item{tools: callablesOf(r.readTools(o.Get("tools"), false))}
	case "configuration_update":
		return readUpdate(o)
	case "web_search_call", "image_generation_call":
		// These are in a conversation that began on another server. Its answers say what came of them.
	case "compaction", "compaction_summary":
		itemType.Unsupported("only the server that compacted this conversation can read it, so start a new one")
	default:
		itemType.Want("a message, reasoning, an item_reference, or the call or the output of a function or a custom tool: leave the item out")
	}
	return item{}
}

var messageKinds = map[string]kind{"system": systemItem, "developer": systemItem, "user": userItem, "assistant": answerItem}

func readMessage(o request.Object) item {
	role, content := o.Get("role").Required(), o.Get("content")
	role.ShortText(request.MaxNameBytes)
	k := messageKinds[role.OneOf("system", "developer", "user", "assistant")]
	if content.IsMissing() {
		content.Required()
	}
	if calls := o.Get("tool_calls"); calls.Given() && !calls.IsEmpty() {
		calls.Unsupported("send each call as an item of the type function_call")
	}
	return readContent(k, content)
}

// readContent takes a string or an array of parts.
func readContent(k kind, f request.Field) item {
	if f.IsText() || !f.Is(f.IsArray() || f.IsEmpty(), "a string or an array of parts") {
		return item{kind: k, text: f.Str}
	}
	var content request.Content
	f.Each(func(field request.Field) {
		part := field.Object()
		switch partType := part.Get("type"); partType.Text() {
		case "", "input_text", "output_text", "text", "summary_text", "reasoning_text":
			content.AddText(part.Get("text").Required().Text(), len(f.Raw))
		case "refusal", "encrypted_content":
			// Codex passes one agent's words to another as encrypted_content, just as the model wrote them.
			content.AddText(part.Get(partType.Str).Required().Text(), len(f.Raw))
		case "input_image":
			if k == answerItem || k == reasoningItem {
				field.Fail("is an image, which the assistant cannot have written: put it in a message of the user's")
			} else if id := part.Get("file_id"); id.Given() {
				id.Unsupported("the server keeps no files, so send the image as a data URL in image_url")
			}
			content.AddImage(f, part.Get("image_url").DataURL)
		default:
			partType.Want("input_text, output_text or input_image: models here read nothing else, so send the part as text or leave it out")
		}
	})
	return item{kind: k, text: content.String(), images: content.Images}
}

func (r *reader) readReference(id request.Field) item {
	it, ok := r.history.output(id.Required().Text())
	if !ok {
		id.Fail(notStored, request.Excerpt(id.Str))
	}
	return it
}

// readThought takes reasoning from the most faithful place that has it.
func (r *reader) readThought(o request.Object) item {
	it := item{kind: reasoningItem, text: unpackReasoning(o.Get("encrypted_content").Text())}
	for _, key := range [...]string{"content", "summary"} {
		if it.text == "" {
			it = readContent(reasoningItem, o.Get(key))
		}
	}
	if it.text == "" {
		if stored, _ := r.history.output(o.Get("id").Text()); stored.kind == reasoningItem {
			return stored
		}
	}
	return it
}

func readCall(o request.Object, name string) item {
	it := item{kind: callItem, callID: o.Get("call_id").Text(), name: name}
	switch arguments := o.Get("arguments"); {
	case o.Get("type").Str == customCall:
		input := o.Get("input").Required()
		input.Text()
		it.text = `{"input": ` + input.Raw + `}`
	case arguments.IsEmpty():
	case arguments.IsObject():
		it.text = arguments.Raw
	default:
		it.text = arguments.Text()
	}
	return it
}

func readResult(o request.Object) item {
	output := o.Get("output")
	if output.IsMissing() {
		output.Required()
	}
	it := item{kind: resultItem, text: output.Raw} // a value that the client did not put in a string
	if !output.Given() || output.IsText() || output.IsArray() {
		it = readContent(resultItem, output)
	}
	it.callID = o.Get("call_id").Text()
	return it
}

// readFoundTools tells the model only the names. It reads the rest among its tools.
func (r *reader) readFoundTools(o request.Object) item {
	it := item{kind: resultItem, callID: o.Get("call_id").Text(), text: "No tools were found.", tools: callablesOf(r.readTools(o.Get("tools"), false))}
	var names []string
	for _, c := range it.tools {
		names = append(names, qualified(c.namespace, c.name))
	}
	if len(names) > 0 {
		it.text = "These tools can now be called: " + strings.Join(names, ", ")
	}
	return it
}

var lackedInUpdate = []request.Lacked{
	{Name: "text", Neutral: request.Empty, Advice: "set text in the request itself"},
	{Name: "tools", Neutral: request.Empty, Advice: "set tools in the request itself"},
}

func readUpdate(o request.Object) item {
	o.Refuse(lackedInUpdate)
	if effort := readReasoning(o.Get("reasoning").Object()).Effort; effort != "" {
		return item{kind: effortItem, text: string(effort)}
	}
	return item{}
}
