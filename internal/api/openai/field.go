package openai

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// field is a value in a request. Like bufio.Scanner, the fields of a request
// share its first error, and give harmless values after it. A field that is null
// counts as absent.
type field struct {
	gjson.Result
	doc *document
	// missing is the key of a member that is not there. Index is then its object's.
	missing string
}

// object is a field whose members can be looked up.
type object struct {
	field
	members []member
}

type member struct {
	key   string
	value gjson.Result
}

const maxMembers = 2048

func (f field) given() bool { return f.Type != gjson.Null }

func (f field) isText() bool { return f.Type == gjson.String }

// isEmpty reports whether the field is an array or an object with nothing in it.
// PHP and Lua have one value for both, and write either.
func (f field) isEmpty() bool {
	return f.Type == gjson.JSON && strings.TrimSpace(f.Raw[1:len(f.Raw)-1]) == ""
}

func (f field) report(code, format string, args ...any) {
	if f.doc.fault == nil {
		f.doc.fault = Invalid(f.path(), format, args...).WithCode(code)
	}
}

func (f field) fail(format string, args ...any) { f.report("invalid_value", format, args...) }

func (f field) want(what string) { f.fail("is %s, and must be %s", Excerpt(f.Raw), what) }

// is reports whether the field is given and has the right type.
func (f field) is(right bool, what string) bool {
	if f.given() && !right {
		f.report("invalid_type", "is %s, and must be %s", Excerpt(f.Raw), what)
	}
	return right
}

func (f field) required() field {
	if !f.given() {
		f.report("missing_required_parameter", "is required")
	}
	return f
}

func (f field) unsupported(advice string) {
	f.report("unsupported_parameter", "is not supported: %s", advice)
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

// oneOf is one of the choices, in any letter case, or empty.
func (f field) oneOf(choices ...string) string {
	text := f.text()
	if at := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, text) }); at >= 0 {
		return choices[at]
	}
	if text != "" {
		f.want("one of " + strings.Join(choices, ", "))
	}
	return ""
}

// scalar reads a number or a flag that is in quotes, as forms and shell scripts send it.
func (f field) scalar() field {
	const longest = 32
	if f.isText() && len(f.Str) <= longest && gjson.Valid(f.Str) {
		if inner := gjson.Parse(f.Str); inner.Type == gjson.Number || inner.IsBool() {
			inner.Index = f.Index
			f.Result = inner
		}
	}
	return f
}

func (f field) flag() bool {
	f = f.scalar()
	return f.is(f.IsBool() || f.Raw == "0" || f.Raw == "1", "true or false") && f.Bool()
}

// isOff reports whether a flag that is on by default was turned off.
func (f field) isOff() bool { return f.given() && !f.flag() }

func (f field) number(least, most float64) *float64 {
	if f = f.scalar(); f.Type == gjson.Number && f.Num >= least && f.Num <= most {
		return new(f.Num)
	}
	f.wantNumber("a number from %g to %g", least, most)
	return nil
}

// integer is a whole number within bounds, or else absent.
func (f field) integer(least, most, absent int) int {
	if f = f.scalar(); f.isWhole() && f.Num >= float64(least) && f.Num <= float64(most) {
		return int(f.Num)
	}
	f.wantNumber("a whole number from %.0f to %.0f", float64(least), float64(most))
	return absent
}

// limit is a count of at least least. It is 0 for no limit, which clients write as -1 or as a huge number.
func (f field) limit(least int) *int {
	if f = f.scalar(); f.isWhole() && (f.Num == -1 || f.Num > maxTokens) {
		return new(0)
	} else if f.isWhole() && f.Num >= float64(least) {
		return new(int(f.Num))
	}
	if what := "a whole number of " + strconv.Itoa(least) + " or more, or -1 for no limit"; f.is(f.Type == gjson.Number, what) {
		f.want(what)
	}
	return nil
}

func (f field) isWhole() bool { return f.Type == gjson.Number && f.Num == math.Trunc(f.Num) }

func (f field) wantNumber(format string, least, most float64) {
	if !f.given() {
		return
	}
	if what := fmt.Sprintf(format, least, most); f.is(f.Type == gjson.Number, what) {
		f.want(what)
	}
}

func or[T int | float64](value *T, absent T) T {
	if value == nil {
		return absent
	}
	return *value
}

// count is the length of an array, which may be absent.
func (f field) count(least, most int) int {
	if !f.is(f.IsArray() || f.isEmpty(), "an array") {
		return 0
	}
	count := int(f.Get("#").Int())
	if count < least {
		f.fail("must not be empty")
	} else if count > most {
		f.fail("has more than %d items", most)
		return 0
	}
	return count
}

// each visits the items of an array, which may not be null. An object that is
// read from an item is good only during that visit.
func (f field) each(visit func(field)) {
	held := len(f.doc.members)
	f.ForEach(func(_, item gjson.Result) bool {
		visit(field{Result: item, doc: f.doc}.required())
		f.doc.members = f.doc.members[:held]
		return f.doc.fault == nil
	})
}

// list reads each item of an array.
func list[T any](f field, least, most int, read func(field) T) (items []T) {
	if count := f.count(least, most); count > 0 {
		items = make([]T, 0, count)
		f.each(func(item field) { items = append(items, read(item)) })
	}
	return items
}

func (f field) object() object {
	if !f.is(f.IsObject() || f.isEmpty(), "an object") {
		return object{field: f}
	}
	d, start := f.doc, len(f.doc.members)
	f.ForEach(func(key, value gjson.Result) bool {
		if d.members = append(d.members, member{key.Str, value}); len(d.members)-start > maxMembers {
			f.fail("has more than %d members", maxMembers)
		}
		return d.fault == nil
	})
	return object{f, d.members[start:]}
}

// get takes the last of a key that is repeated, as most parsers do.
func (o object) get(key string) field {
	for i := len(o.members) - 1; i >= 0; i-- {
		if o.members[i].key == key {
			return field{Result: o.members[i].value, doc: o.doc}
		}
	}
	return field{Result: gjson.Result{Index: o.Index}, doc: o.doc, missing: key}
}

// either is the first of several spellings that is given.
func (o object) either(key string, others ...string) field {
	f := o.get(key)
	for _, other := range others {
		if next := o.get(other); !f.given() && next.given() {
			f = next
		}
	}
	return f
}

// rawObject is an object that is passed on as it was written, or nil.
func (f field) rawObject() json.RawMessage {
	if f.isEmpty() {
		return json.RawMessage("{}")
	}
	if !f.is(f.IsObject(), "an object") {
		return nil
	}
	return json.RawMessage(f.Raw)
}
