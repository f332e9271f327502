package openai

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// field is a value in a request, and its path. Like bufio.Scanner, the fields of
// a request share its first error, and give harmless values after it. A field
// that is null counts as absent.
type field struct {
	gjson.Result
	path  string
	first **Error
}

// object is a field whose members can be looked up.
type object struct {
	field
	members map[string]gjson.Result
}

const maxMembers = 2048

// parse gives read the object in body, and returns the first fault that it found.
func parse[T any](body []byte, read func(object) T) (request T, err error) {
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if fault := syntaxFault(body); fault != "" {
		return request, NewError(http.StatusBadRequest, "invalid_json", "the body must be a JSON object in UTF-8: "+fault)
	}
	var first *Error
	if request = read(field{gjson.ParseBytes(body), "", &first}.object()); first != nil {
		return *new(T), first
	}
	return request, nil
}

// syntaxFault also bounds the nesting, which gjson does not.
func syntaxFault(body []byte) string {
	switch {
	case !utf8.Valid(body):
		return "it has bytes that are not UTF-8"
	case !json.Valid(body):
		return json.Unmarshal(body, new(struct{})).Error()
	case bytes.TrimSpace(body)[0] != '{':
		return "it does not start with {"
	}
	return ""
}

func (f field) given() bool { return f.Type != gjson.Null }

func (f field) isText() bool { return f.Type == gjson.String }

func (f field) report(e *Error) {
	if *f.first == nil {
		*f.first = e
	}
}

func (f field) fail(format string, args ...any) { f.report(Invalid(f.path, format, args...)) }

func (f field) want(what string) { f.fail("is %s, and must be %s", Excerpt(f.Raw), what) }

// is reports whether the field is given and has the right type.
func (f field) is(right bool, what string) bool {
	if f.given() && !right {
		f.report(Invalid(f.path, "is %s, and must be %s", Excerpt(f.Raw), what).WithCode("invalid_type"))
	}
	return right
}

func (f field) required() field {
	if !f.given() {
		f.report(Invalid(f.path, "is required").WithCode("missing_required_parameter"))
	}
	return f
}

func (f field) unsupported(advice string) {
	f.report(Invalid(f.path, "is not supported: %s", advice).WithCode("unsupported_parameter"))
}

func (f field) text() string {
	f.is(f.isText(), "a string")
	return f.Str
}

// shortText is a string of 1 to most bytes, or absent.
func (f field) shortText(most int) string {
	if text := f.text(); f.given() && (text == "" || len(text) > most) {
		f.fail("has %d bytes, and must have from 1 to %d", len(text), most)
	}
	return f.Str
}

func (f field) oneOf(choices ...string) string {
	if text := f.text(); f.given() && !slices.Contains(choices, text) {
		f.want("one of " + strings.Join(choices, ", "))
	}
	return f.Str
}

func (f field) flag() bool { return f.is(f.IsBool(), "true or false") && f.Bool() }

func (f field) number(least, most float64) *float64 {
	what := fmt.Sprintf("a number from %g to %g", least, most)
	if !f.is(f.Type == gjson.Number, what) {
		return nil
	}
	if f.Num < least || f.Num > most {
		f.want(what)
		return nil
	}
	return new(f.Num)
}

func (f field) integer(least, most int) *int {
	if f.Type == gjson.Number && f.Num == math.Trunc(f.Num) && f.Num >= float64(least) && f.Num <= float64(most) {
		return new(int(f.Num))
	}
	if what := fmt.Sprintf("a whole number from %d to %d", least, most); f.is(f.Type == gjson.Number, what) {
		f.want(what)
	}
	return nil
}

func or[T int | float64](value *T, absent T) T {
	if value == nil {
		return absent
	}
	return *value
}

// list reads each item of an array, which may not be null.
func list[T any](f field, least, most int, read func(field) T) (items []T) {
	if !f.is(f.IsArray(), "an array") {
		return nil
	}
	f.ForEach(func(_, item gjson.Result) bool {
		if len(items) == most {
			f.fail("has more than %d items", most)
		} else {
			items = append(items, read(field{item, fmt.Sprintf("%s[%d]", f.path, len(items)), f.first}.required()))
		}
		return *f.first == nil
	})
	if len(items) < least {
		f.fail("must not be empty")
	}
	return items
}

func (f field) object() object {
	o := object{field: f}
	if !f.is(f.IsObject(), "an object") {
		return o
	}
	o.members = map[string]gjson.Result{}
	f.ForEach(func(key, value gjson.Result) bool {
		if o.members[key.Str] = value; len(o.members) > maxMembers {
			f.fail("has more than %d members", maxMembers)
		}
		return *f.first == nil
	})
	return o
}

func (o object) get(key string) field {
	path := Excerpt(key)
	if o.path != "" {
		path = o.path + "." + path
	}
	return field{o.members[key], path, o.first}
}

// either is the first of two spellings that is given.
func (o object) either(key, other string) field {
	if f := o.get(key); f.given() || !o.get(other).given() {
		return f
	}
	return o.get(other)
}

// rawObject is an object that is passed on as it was written, or nil.
func (f field) rawObject() json.RawMessage {
	if !f.is(f.IsObject(), "an object") {
		return nil
	}
	return json.RawMessage(f.Raw)
}
