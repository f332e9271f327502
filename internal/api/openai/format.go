package openai

import (
	"encoding/json"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

// readSchema returns the schema that the answer must fit, or nil, and the field
// that gave it: OpenAI's response_format, or llama-server's or vLLM's own.
func readSchema(o request.Object) (request.Field, json.RawMessage) {
	format := o.Get("response_format")
	schema, isJSON := ReadFormat(format.Object())
	outputs := o.Get("structured_outputs").Object()
	outputs.Refuse(lackedInOutputs)
	for _, other := range []request.Field{o.Get("json_schema"), o.Get("guided_json"), outputs.Get("json")} {
		if !other.Given() {
			continue
		}
		if schema != nil {
			other.Fail("is a second schema for the answer: give only one")
		}
		format, schema = other, readLooseSchema(other)
	}
	if f := outputs.Get("json_object"); f.Flag() && schema == nil {
		format, isJSON = f, true
	}
	if schema == nil && isJSON {
		schema = json.RawMessage(prompt.AnyObject)
	}
	return format, schema
}

// ReadFormat reports whether the answer must be JSON, and returns its schema if there is one.
func ReadFormat(o request.Object) (schema json.RawMessage, isJSON bool) {
	if o.Len() == 0 {
		return nil, false
	}
	// As in llama-server, the schema may stand beside the type.
	switch o.Get("type").Required().OneOf("text", "json_object", "json_schema") {
	case "text", "":
		return nil, false
	case "json_object":
		if o.Get("schema").IsEmpty() {
			return nil, true
		}
	case "json_schema":
		if o.Get("json_schema").Given() || !o.Get("schema").Given() {
			o = o.Get("json_schema").Required().Object()
		}
		if !o.Get("schema").Given() && o.Either("type", "properties").Given() {
			return o.RawObject(), true // the schema itself, without its wrapper
		}
	}
	return o.Get("schema").RawObject(), true
}

// readLooseSchema takes a schema that may be in a string, as vLLM does. An empty
// one is any object, as in llama-server.
func readLooseSchema(f request.Field) json.RawMessage {
	switch {
	case f.IsEmpty():
		return json.RawMessage(prompt.AnyObject)
	case f.IsText() && gjson.Parse(f.Str).IsObject():
		if schema := json.RawMessage(f.Str); json.Valid(schema) {
			return schema
		}
	}
	return f.RawObject()
}
