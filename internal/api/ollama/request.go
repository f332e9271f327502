// Package ollama is the wire format of ollama's API. It knows no model and does no I/O.
// Its parsers check all that can be checked without the model, and fail with a *request.Error.
package ollama

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

// ChatRequest is a request to /api/chat. One with no messages only loads or unloads its model.
type ChatRequest struct {
	request.Chat
	KeepAlive *time.Duration // nil leaves it to the server
}

// GenerateRequest is a request to /api/generate. Its messages are its system text and its prompt, if it has any.
type GenerateRequest struct {
	ChatRequest
	Prompt, Suffix string
	Raw            bool    // the prompt is not for the chat template
	Context        []int32 // of an earlier response, to go before the prompt
}

// EmbedRequest is a request to /api/embed or /api/embeddings. One with no inputs only loads or unloads its model.
type EmbedRequest struct {
	request.Embedding
	KeepAlive *time.Duration
}

var lacked = []request.Lacked{{Name: "_debug_render_only", Neutral: request.Off, Advice: "send the chat to /apply-template"}}

// ParseChat reads a request to /api/chat.
func ParseChat(body []byte) (ChatRequest, error) {
	return request.Parse(body, func(o request.Object) ChatRequest {
		r := readShared(o)
		r.Chat.Chat.Messages, r.Chat.Chat.Continue = readMessages(o.Get("messages"))
		r.Chat.Chat.Tools = request.List(o.Get("tools"), 0, request.MaxTools, openai.ReadTool)
		return r
	})
}

// ParseGenerate reads a request to /api/generate.
func ParseGenerate(body []byte) (GenerateRequest, error) {
	const maxContext = 1 << 24
	return request.Parse(body, func(o request.Object) GenerateRequest {
		r := GenerateRequest{
			ChatRequest: readShared(o), Prompt: o.Get("prompt").Text(), Suffix: o.Get("suffix").Text(), Raw: o.Get("raw").Flag(),
			Context: request.List(o.Get("context"), 0, maxContext, request.ReadToken),
		}
		if template := o.Get("template"); template.Text() != "" {
			if r.Raw = true; template.Str != "{{ .Prompt }}" && template.Str != "{{.Prompt}}" {
				template.Unsupported("write the whole prompt out, and set raw")
			}
		}
		system, images := o.Get("system").Text(), readImages(o.Get("images"), prompt.MaxImages)
		switch {
		case r.Raw:
			refuseTemplated(o, "a raw prompt")
		case r.Suffix != "":
			refuseTemplated(o, "suffix")
		case len(images) > 0 && len(r.Context) > 0:
			o.Get("context").Fail("cannot go with images: send the conversation to /api/chat")
		}
		if chat := &r.Chat.Chat; r.Prompt != "" || r.Suffix != "" || len(images) > 0 {
			if system != "" {
				chat.Messages = []prompt.Message{{Role: prompt.System, Content: system}}
			}
			chat.Messages = append(chat.Messages, prompt.Message{Role: prompt.User, Content: r.Prompt, Images: images})
		}
		return r
	})
}

// refuseTemplated refuses the fields that only a chat template gives a place.
func refuseTemplated(o request.Object, with string) {
	for _, name := range []string{"system", "context", "images", "format"} {
		o.Refuse([]request.Lacked{{Name: name, Neutral: request.Empty, Advice: "it cannot go with " + with + ", so leave out one of the two"}})
	}
}

// readShared takes what chat and generate have in common. The options that size and place
// a model, such as num_ctx and num_gpu, are the server's to choose and change no answer.
func readShared(o request.Object) ChatRequest {
	o.Refuse(lacked)
	options := o.Get("options").Object()
	r := ChatRequest{KeepAlive: readKeepAlive(o.Get("keep_alive"))}
	r.Generation = request.Generation{
		Model: request.ReadModel(o), Stream: !o.Get("stream").IsOff(),
		LogProbs: o.Get("logprobs").Flag(), TopLogProbs: o.Get("top_logprobs").Integer(0, request.MaxTopLogProbs, 0),
		Stop: request.ReadStop(options.Get("stop")), Sampling: request.ReadSampling(options),
	}
	const fillContext = -2
	if limit := options.Get("num_predict"); limit.Scalar().Num != fillContext {
		r.MaxTokens = request.Or(limit.Limit(0), 0)
	}
	r.Chat.Chat = prompt.Request{Schema: readFormat(o.Get("format")), Reasoning: readThink(o.Get("think").Scalar())}
	return r
}

func readFormat(f request.Field) json.RawMessage {
	switch {
	case f.IsEmpty() || strings.EqualFold(f.Str, "json"):
		return json.RawMessage(prompt.AnyObject)
	case f.IsObject():
		return f.RawObject()
	case f.Given() && f.Raw != `""`:
		f.Want(`"json" or a JSON schema`)
	}
	return nil
}

func readThink(f request.Field) (r prompt.Reasoning) {
	if f.IsText() {
		r.Effort = f.OneOf("none", "minimal", "low", "medium", "high", "xhigh", "max")
	} else if f.Given() {
		r.Enabled = new(f.Flag())
	}
	return r
}

// readKeepAlive takes seconds or a duration in Go's form. A negative one is for ever.
func readKeepAlive(f request.Field) *time.Duration {
	if !f.Given() || f.Raw == `""` {
		return nil
	}
	const longest = 64
	seconds, err := 0.0, strconv.ErrSyntax
	if f = f.Scalar(); len(f.Raw) <= longest && f.IsText() {
		var d time.Duration
		d, err = time.ParseDuration(f.Str)
		seconds = d.Seconds()
	} else if len(f.Raw) <= longest {
		seconds, err = strconv.ParseFloat(f.Raw, 64)
	}
	if err != nil {
		f.Want(`a number of seconds, or a duration such as "10m"`)
	}
	if seconds < 0 || seconds > pool.Forever.Seconds() {
		return new(pool.Forever)
	}
	return new(time.Duration(seconds * float64(time.Second)))
}

// ParseEmbed reads a request to /api/embed.
func ParseEmbed(body []byte) (EmbedRequest, error) {
	return request.Parse(body, func(o request.Object) EmbedRequest {
		r := readEmbed(o, "input")
		r.Normalize, r.Dimensions = true, o.Get("dimensions").Integer(0, math.MaxInt32, 0)
		context := o.Get("options").Object().Get("num_ctx").Limit(0)
		if !o.Get("truncate").IsOff() {
			if r.Truncate = request.Or(context, 0); r.Truncate == 0 {
				r.Truncate = math.MaxInt32
			}
		}
		return r
	})
}

// ParseEmbeddings reads a request to the older /api/embeddings, which has one text.
func ParseEmbeddings(body []byte) (EmbedRequest, error) {
	return request.Parse(body, func(o request.Object) EmbedRequest {
		o.Get("prompt").Text()
		return readEmbed(o, "prompt")
	})
}

func readEmbed(o request.Object, key string) EmbedRequest {
	r := EmbedRequest{request.Embedding{Model: request.ReadModel(o)}, readKeepAlive(o.Get("keep_alive"))}
	if f := o.Get(key); f.IsText() && f.Str != "" {
		r.Inputs = []request.Input{request.TextAt(key, -1, f.Str)}
	} else if !f.IsText() && f.Is(f.IsArray() || f.IsEmpty(), "a string or an array of strings") {
		index := -1
		r.Inputs = request.List(f, 0, request.MaxInputs, func(item request.Field) request.Input {
			index++
			return request.TextAt(key, index, item.Text())
		})
	}
	return r
}

// ParseShow returns the model that a request to /api/show names.
func ParseShow(body []byte) (string, error) {
	return request.Parse(body, func(o request.Object) string {
		if name := request.ReadModel(o); name != "" {
			return name
		}
		return o.Get("name").Text() // its older spelling
	})
}
