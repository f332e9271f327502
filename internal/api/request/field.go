package request

import (
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// Field is a value in a request. Like bufio.Scanner, the fields of a request
// share its first error, and give harmless values after it. A field that is null
// counts as absent.
type Field struct {
	gjson.Result
	doc *document
	// missing is the key of a member that is not there. Index is then its object's.
	missing string
}

// Object is a field whose members can be looked up.
type Object struct {
	Field
	members []member
}

type member struct {
	key   string
	value gjson.Result
}

const maxMembers = 2048

// Given reports whether the field is there and not null.
func (f Field) Given() bool { return f.Type != gjson.Null }

// IsText reports whether the field is a string.
func (f Field) IsText() bool { return f.Type == gjson.String }

// IsEmpty reports whether the field is an array or an object with nothing in it.
// PHP and Lua have one value for both, and write either.
func (f Field) IsEmpty() bool {
	return f.Type == gjson.JSON && strings.TrimSpace(f.Raw[1:len(f.Raw)-1]) == ""
}

func (f Field) report(code, format string, args ...any) {
	if f.doc.fault == nil {
		f.doc.fault = Invalid(f.path(), format, args...).WithCode(code)
	}
}

// Fail records a fault of the field, in words that follow its path.
func (f Field) Fail(format string, args ...any) { f.report("invalid_value", format, args...) }

// Want records that the field must be something else.
func (f Field) Want(what string) { f.Fail("is %s, and must be %s", Excerpt(f.Raw), what) }

// Is reports whether the field is given and has the right type.
func (f Field) Is(right bool, what string) bool {
	if f.Given() && !right {
		f.report("invalid_type", "is %s, and must be %s", Excerpt(f.Raw), what)
	}
	return right
}

// Required records a fault if the field is absent.
func (f Field) Required() Field {
	if !f.Given() {
		f.report("missing_required_parameter", "is required")
	}
	return f
}

// Unsupported records that weft lacks the field.
func (f Field) Unsupported(advice string) {
	f.report("unsupported_parameter", "is not supported: %s", advice)
}

// Text is a string, or empty.
func (f Field) Text() string {
	f.Is(f.IsText(), "a string")
	return f.Str
}

// ShortText is a string of 1 to most bytes, or absent.
func (f Field) ShortText(most int) string {
	if text := f.Text(); f.Given() && (text == "" || len(text) > most) {
		f.Fail("has %d bytes, and must have from 1 to %d", len(text), most)
	}
	return f.Str
}

// OneOf is one of the choices, in any letter case, or empty.
func (f Field) OneOf(choices ...string) string {
	text := f.Text()
	if at := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, text) }); at >= 0 {
		return choices[at]
	}
	if text != "" {
		f.Want("one of " + strings.Join(choices, ", "))
	}
	return ""
}

// Scalar reads a number or a flag that is in quotes, as forms and shell scripts send it.
func (f Field) Scalar() Field {
	const longest = 32
	if f.IsText() && len(f.Str) <= longest && gjson.Valid(f.Str) {
		if inner := gjson.Parse(f.Str); inner.Type == gjson.Number || inner.IsBool() {
			inner.Index = f.Index
			f.Result = inner
		}
	}
	return f
}

// Flag is true or false, and false if absent.
func (f Field) Flag() bool {
	f = f.Scalar()
	return f.Is(f.IsBool() || f.Raw == "0" || f.Raw == "1", "true or false") && f.Bool()
}

// IsOff reports whether a flag that is on by default was turned off.
func (f Field) IsOff() bool { return f.Given() && !f.Flag() }

// Number is a number within bounds, or nil.
func (f Field) Number(least, most float64) *float64 {
	if f = f.Scalar(); f.Type == gjson.Number && f.Num >= least && f.Num <= most {
		return new(f.Num)
	}
	f.wantNumber("a number from %g to %g", least, most)
	return nil
}

// Integer is a whole number within bounds, or else absent.
func (f Field) Integer(least, most, absent int) int {
	if f = f.Scalar(); f.isWhole() && f.Num >= float64(least) && f.Num <= float64(most) {
		return int(f.Num)
	}
	f.wantNumber("a whole number from %.0f to %.0f", float64(least), float64(most))
	return absent
}

// Limit is a count of at least least. It is 0 for no limit, which clients write as -1 or as a huge number.
func (f Field) Limit(least int) *int {
	if f = f.Scalar(); f.isWhole() && (f.Num == -1 || f.Num > maxTokens) {
		return new(0)
	} else if f.isWhole() && f.Num >= float64(least) {
		return new(int(f.Num))
	}
	if what := "a whole number of " + strconv.Itoa(least) + " or more, or -1 for no limit"; f.Is(f.Type == gjson.Number, what) {
		f.Want(what)
	}
	return nil
}

func (f Field) isWhole() bool { return f.Type == gjson.Number && f.Num == math.Trunc(f.Num) }

func (f Field) wantNumber(format string, least, most float64) {
	if !f.Given() {
		return
	}
	if what := fmt.Sprintf(format, least, most); f.Is(f.Type == gjson.Number, what) {
		f.Want(what)
	}
}

// Or is a value that may be absent.
func Or[T int | float64](value *T, absent T) T {
	if value == nil {
		return absent
	}
	return *value
}

// Count is the length of an array, which may be absent.
func (f Field) Count(least, most int) int {
	if !f.Is(f.IsArray() || f.IsEmpty(), "an array") {
		return 0
	}
	count := int(f.Get("#").Int())
	if count < least {
		f.Fail("must not be empty")
	} else if count > most {
		f.Fail("has more than %d items", most)
		return 0
	}
	return count
}

// Each visits the items of an array, which may not be null. An object that is
// read from an item is good only during that visit.
func (f Field) Each(visit func(Field)) {
	held := len(f.doc.members)
	f.ForEach(func(_, item gjson.Result) bool {
		visit(Field{Result: item, doc: f.doc}.Required())
		f.doc.members = f.doc.members[:held]
		return f.doc.fault == nil
	})
}

// List reads each item of an array.
func List[T any](f Field, least, most int, read func(Field) T) (items []T) {
	if count := f.Count(least, most); count > 0 {
		items = make([]T, 0, count)
		f.Each(func(item Field) { items = append(items, read(item)) })
	}
	return items
}

// Object reads the members of an object, which may be absent.
func (f Field) Object() Object {
	if !f.Is(f.IsObject() || f.IsEmpty(), "an object") {
		return Object{Field: f}
	}
	d, start := f.doc, len(f.doc.members)
	f.ForEach(func(key, value gjson.Result) bool {
		if d.members = append(d.members, member{key.Str, value}); len(d.members)-start > maxMembers {
			f.Fail("has more than %d members", maxMembers)
		}
		return d.fault == nil
	})
	return Object{f, d.members[start:]}
}

// Get takes the last of a key that is repeated, as most parsers do.
func (o Object) Get(key string) Field {
	for i := len(o.members) - 1; i >= 0; i-- {
		if o.members[i].key == key {
			return Field{Result: o.members[i].value, doc: o.doc}
		}
	}
	return Field{Result: gjson.Result{Index: o.Index}, doc: o.doc, missing: key}
}

// Either is the first of several spellings that is given.
func (o Object) Either(key string, others ...string) Field {
	f := o.Get(key)
	for _, other := range others {
		if next := o.Get(other); !f.Given() && next.Given() {
			f = next
		}
	}
	return f
}

// RawObject is an object that is passed on as it was written, or nil.
func (f Field) RawObject() json.RawMessage {
	if f.IsEmpty() {
		return json.RawMessage("{}")
	}
	if !f.Is(f.IsObject(), "an object") {
		return nil
	}
	return json.RawMessage(f.Raw)
}

// IsMissing tells a key that is not there from one that is null.
func (f Field) IsMissing() bool { return f.missing != "" }

// Len is the number of members.
func (o Object) Len() int { return len(o.members) }

// All yields the members in order.
func (o Object) All() iter.Seq2[string, Field] {
	return func(yield func(string, Field) bool) {
		for _, m := range o.members {
			if !yield(m.key, Field{Result: m.value, doc: o.doc}) {
				return
			}
		}
	}
}
