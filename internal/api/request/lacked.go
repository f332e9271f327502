package request

import (
	"strings"

	"github.com/tidwall/gjson"
)

// Lacked is a field that would change the answer, and so cannot be ignored as unknown
// fields are. Many clients send every field that they know, so the values that change nothing pass.
type Lacked struct {
	Name    string
	Neutral string // a JSON array of those values
	Advice  string
}

// The usual neutral values.
const (
	Empty   = `["", [], {}]`
	Off     = `[false, 0]`
	On      = `[true, 1]`
	NoLimit = `[-1]`
)

// Refuse reports the first of the fields that has a value which is not neutral.
func (o Object) Refuse(fields []Lacked) {
	for _, l := range fields {
		if f := o.Get(l.Name); f.Given() && !f.Scalar().isAmong(l.Neutral) {
			f.Unsupported(l.Advice)
		}
	}
}

// isAmong reports whether the field equals an item of a JSON array.
func (f Field) isAmong(array string) (found bool) {
	gjson.Parse(array).ForEach(func(_, value gjson.Result) bool {
		found = f.Type == value.Type && f.Num == value.Num && f.Str == value.Str && (f.Type != gjson.JSON || sameButForSpace(f.Raw, value.Raw))
		return !found
	})
	return found
}

// sameButForSpace compares JSON with compact JSON, and copies neither.
func sameButForSpace(text, compact string) bool {
	for word := range strings.FieldsSeq(text) {
		var ok bool
		if compact, ok = strings.CutPrefix(compact, word); !ok {
			return false
		}
	}
	return compact == ""
}
