package openai

import (
	"encoding/json"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/llm/prompt"
)

// readSchema returns the schema that the answer must fit, or nil, and the field
// that gave it: OpenAI's response_format, or llama-server's or vLLM's own.
func readSchema(o object) (field, json.RawMessage) {
	format := o.get("response_format")
	schema, isJSON := readFormat(format.object())
	outputs := o.get("structured_outputs").object()
	outputs.refuse(lackedInOutputs)
	for _, other := range []field{o.get("json_schema"), o.get("guided_json"), outputs.get("json")} {
		if !other.given() {
			continue
		}
		if schema != nil {
			other.fail("is a second schema for the answer: give only one")
		}
		format, schema = other, readLooseSchema(other)
	}
	if f := outputs.get("json_object"); f.flag() && schema == nil {
		format, isJSON = f, true
	}
	if schema == nil && isJSON {
		schema = json.RawMessage(prompt.AnyObject)
	}
	return format, schema
}

// readFormat reports whether the answer must be JSON, and returns its schema if there is one.
func readFormat(o object) (schema json.RawMessage, isJSON bool) {
	if len(o.members) == 0 {
		return nil, false
	}
	// As in llama-server, the schema may stand beside the type.
	switch o.get("type").required().oneOf("text", "json_object", "json_schema") {
	case "text", "":
		return nil, false
	case "json_object":
		if o.get("schema").isEmpty() {
			return nil, true
		}
	case "json_schema":
		if o.get("json_schema").given() || !o.get("schema").given() {
			o = o.get("json_schema").required().object()
		}
		if !o.get("schema").given() && o.either("type", "properties").given() {
			return o.rawObject(), true // the schema itself, without its wrapper
		}
	}
	return o.get("schema").rawObject(), true
}

// readLooseSchema takes a schema that may be in a string, as vLLM does. An empty
// one is any object, as in llama-server.
func readLooseSchema(f field) json.RawMessage {
	switch {
	case f.isEmpty():
		return json.RawMessage(prompt.AnyObject)
	case f.isText() && gjson.Parse(f.Str).IsObject():
		if schema := json.RawMessage(f.Str); json.Valid(schema) {
			return schema
		}
	}
	return f.rawObject()
}
