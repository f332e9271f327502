package request

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/tidwall/gjson"
)

// document is a request that is being read. Its fields are slices of its text and
// allocate nothing, so that many tiny values cost no more than one large one.
type document struct {
	root    gjson.Result
	members []member // of the objects that are being read, as a stack
	fault   *Error
}

// Parse gives read the object in body, and returns the first fault that it found.
// The request's strings share body's memory, so body must never change again.
func Parse[T any](body []byte, read func(Object) T) (result T, err error) {
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if fault := syntaxFault(body); fault != "" {
		return result, NewError(http.StatusBadRequest, "invalid_json", "the body must be a JSON object in UTF-8: "+fault)
	}
	d := &document{root: gjson.Parse(unsafe.String(&body[0], len(body)))}
	if result = read(Field{Result: d.root, doc: d}.Object()); d.fault != nil {
		return *new(T), d.fault
	}
	return result, nil
}

// syntaxFault also bounds the nesting, which gjson does not.
func syntaxFault(body []byte) string {
	switch {
	case !utf8.Valid(body):
		return "it has bytes that are not UTF-8"
	case !json.Valid(body):
		return json.Unmarshal(body, new(struct{})).Error()
	case body[0] != '{':
		return "it does not start with {"
	}
	return ""
}

// path names a field, such as messages[2].role. It is found from the field's
// offset, and only for an error.
func (f Field) path() string {
	var path strings.Builder
	for at, found := f.doc.root, true; found && at.Index != f.Index; {
		parent, index := at, 0
		found = false
		parent.ForEach(func(key, value gjson.Result) bool {
			if at, found = value, f.Index < value.Index+len(value.Raw); !found {
				index++
			} else if parent.IsArray() {
				fmt.Fprintf(&path, "[%d]", index)
			} else {
				path.WriteString("." + Excerpt(key.Str))
			}
			return !found
		})
	}
	if f.missing != "" {
		path.WriteString("." + f.missing)
	}
	return strings.TrimPrefix(path.String(), ".")
}
