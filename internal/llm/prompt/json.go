package prompt

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
	"github.com/tidwall/gjson"
)

const maxJSONDepth = 64

// fromJSON reads JSON as Python does: keys keep their order, and 1.0 is not 1.
func fromJSON(text string, mask mask) (jinja.Value, error) {
	if !json.Valid([]byte(text)) {
		return jinja.None(), errors.New("is not valid JSON")
	}
	return fromResult(gjson.Parse(text), mask, 0)
}

func fromResult(r gjson.Result, mask mask, depth int) (v jinja.Value, err error) {
	switch {
	case r.Type == gjson.Null:
		return jinja.None(), nil
	case r.IsBool():
		return jinja.NewBool(r.Bool()), nil
	case r.Type == gjson.String:
		return jinja.NewString(mask(r.Str)), nil
	case r.Type == gjson.Number:
		if n, err := strconv.ParseInt(r.Raw, 10, 64); err == nil {
			return jinja.NewInt(n), nil
		}
		if !strings.ContainsAny(r.Raw, ".eE") {
			return bigInteger(r.Raw), nil
		}
		return jinja.NewFloat(r.Num), nil
	case depth == maxJSONDepth:
		return v, fmt.Errorf("is nested more than %d deep", maxJSONDepth)
	}
	if v = jinja.NewList(nil); r.IsObject() {
		v = jinja.NewDict()
	}
	r.ForEach(func(key, r gjson.Result) bool {
		var item jinja.Value
		if item, err = fromResult(r, mask, depth+1); v.IsDict() {
			with(v, mask(key.Str), item)
		} else {
			v.AsList().Append(item)
		}
		return err == nil
	})
	return v, err
}

// bigInteger carries the digits of an integer beyond 64 bits. The engine has no
// such kind, so it is a callable with no function and the digits as its name.
func bigInteger(digits string) jinja.Value { return jinja.NewCallable(digits, nil) }

func isBigInteger(v jinja.Value) bool { return v.IsCallable() && v.AsCallable().Fn == nil }

// jsonTokens yields the strings, literals, commas, colons and opening brackets
// of JSON, with [] and {} as one token each. It takes no memory, and any text.
func jsonTokens(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := text; ; {
			if rest = strings.TrimLeft(rest, " \t\r\n]}"); rest == "" {
				return
			}
			n := min(jsonTokenLength(rest), len(rest))
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

func jsonTokenLength(text string) int {
	switch {
	case text[0] == '"':
		end := 1
		for ; end < len(text) && text[end] != '"'; end++ {
			if text[end] == '\\' {
				end++
			}
		}
		return end + 1
	case strings.HasPrefix(text, "[]"), strings.HasPrefix(text, "{}"):
		return 2
	}
	if end := strings.IndexAny(text, " \t\r\n\",:[]{}"); end >= 0 {
		return max(end, 1)
	}
	return len(text)
}

func unquote(token string) string { return gjson.Parse(token).Str }

// dumper writes a value as Python's json.dumps does, or as its repr does.
type dumper struct {
	strings.Builder
	comma, colon, indent            string
	indented, ascii, sortKeys, repr bool
}

func toJSON(v jinja.Value) string { return (&dumper{comma: ", ", colon: ": "}).dump(v) }

// toJSONFilter has the parameters that transformers gives it.
func toJSONFilter(v jinja.Value, args arguments) jinja.Value {
	d := &dumper{comma: ", ", colon: ": ", ascii: args.get(0, "ensure_ascii").IsTruthy(), sortKeys: args.get(3, "sort_keys").IsTruthy()}
	switch indent := args.get(1, "indent"); {
	case indent.IsInt():
		d.indented, d.comma, d.indent = true, ",", strings.Repeat(" ", int(max(0, indent.AsInt())))
	case indent.IsString():
		d.indented, d.comma, d.indent = true, ",", indent.AsString()
	}
	if pair := args.get(2, "separators"); pair.IsList() && pair.AsList().Len() == 2 {
		d.comma, d.colon = str(pair.AsList().Get(0)), str(pair.AsList().Get(1))
	}
	return jinja.NewString(d.dump(v))
}

// str is a value as Jinja prints it.
func str(v jinja.Value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsUndefined():
		return ""
	}
	return (&dumper{comma: ", ", colon: ": ", repr: true}).dump(v)
}

func (d *dumper) dump(v jinja.Value) string {
	d.value(v, 0)
	return d.String()
}

func (d *dumper) value(v jinja.Value, depth int) {
	switch {
	case v.IsString():
		d.quote(v.AsString())
	case v.IsFloat():
		d.WriteString(formatFloat(v.AsFloat()))
	case v.IsList():
		d.container("[]", v.AsList().Len(), depth, func(i int) { d.value(v.AsList().Get(i), depth+1) })
	case v.IsDict():
		keys := v.AsDict().Keys
		if d.sortKeys {
			keys = slices.Sorted(slices.Values(keys))
		}
		d.container("{}", len(keys), depth, func(i int) {
			d.quote(keys[i])
			d.WriteString(d.colon)
			d.value(v.AsDict().Data[keys[i]], depth+1)
		})
	case isBigInteger(v):
		d.WriteString(v.AsCallable().Name)
	case d.repr:
		d.WriteString(v.String())
	case v.IsInt() || v.IsBool():
		d.WriteString(strings.ToLower(v.String()))
	default:
		d.WriteString("null")
	}
}

func (d *dumper) container(brackets string, n, depth int, item func(int)) {
	newLine := func(depth int) {
		if d.indented && n > 0 {
			d.WriteString("\n" + strings.Repeat(d.indent, depth))
		}
	}
	d.WriteByte(brackets[0])
	for i := range n {
		if i > 0 {
			d.WriteString(d.comma)
		}
		newLine(depth + 1)
		item(i)
	}
	newLine(depth)
	d.WriteByte(brackets[1])
}

func (d *dumper) quote(text string) {
	mark := '"'
	if d.repr && (!strings.Contains(text, "'") || strings.Contains(text, `"`)) {
		mark = '\''
	}
	d.WriteRune(mark)
	for _, r := range text {
		short := strings.IndexRune("\n\r\t\b\f", r)
		switch {
		case r == mark || r == '\\':
			d.WriteString(`\` + string(r))
		case short >= 0 && (short < 3 || !d.repr):
			d.WriteString(`\` + "nrtbf"[short:short+1])
		case r >= firstPrivateRune: // the guard's stand-ins must last
			d.WriteRune(r)
		case d.repr && r <= 0xFF && !strconv.IsPrint(r):
			fmt.Fprintf(d, `\x%02x`, r)
		case r < ' ' || d.ascii && r > '~' || d.repr && !strconv.IsPrint(r):
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(d, `\u%04x`, unit)
			}
		default:
			d.WriteRune(r)
		}
	}
	d.WriteRune(mark)
}

func formatFloat(x float64) string {
	switch size := math.Abs(x); {
	case math.IsInf(x, 0):
		return strings.TrimPrefix(fmt.Sprint(x), "+") + "inity"
	case size != 0 && size < 1e-4 || size >= 1e16:
		return strconv.FormatFloat(x, 'e', -1, 64)
	case x == math.Trunc(x):
		return strconv.FormatFloat(x, 'f', 1, 64)
	}
	return strconv.FormatFloat(x, 'f', -1, 64)
}
