package prompt

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// builtinPrefix begins the names of the filters and methods in this file, which
// stand in for the engine's where those differ from Python's.
const builtinPrefix = "_weft_"

type arguments struct {
	positional []jinja.Value
	named      map[string]jinja.Value
}

// get returns an undefined value for an argument that was not given.
func (a arguments) get(i int, name string) jinja.Value {
	if i < len(a.positional) {
		return a.positional[i]
	}
	if v, ok := a.named[name]; ok {
		return v
	}
	return jinja.Undefined()
}

var pythonFilters = map[string]func(jinja.Value, arguments) jinja.Value{
	"tojson":   toJSONFilter,
	"string":   func(v jinja.Value, _ arguments) jinja.Value { return jinja.NewString(str(v)) },
	"trim":     func(v jinja.Value, args arguments) jinja.Value { return strip(strings.TrimFunc)(str(v), args) },
	"upper":    func(v jinja.Value, _ arguments) jinja.Value { return jinja.NewString(strings.ToUpper(str(v))) },
	"lower":    func(v jinja.Value, _ arguments) jinja.Value { return jinja.NewString(strings.ToLower(str(v))) },
	"list":     func(v jinja.Value, _ arguments) jinja.Value { return jinja.NewList(itemsOf(v)) },
	"join":     joinFilter,
	"dictsort": dictSortFilter,
}

var pythonTests = map[string]func(jinja.Value) bool{
	"iterable": isIterable,
	"sequence": isIterable,
	"number":   func(v jinja.Value) bool { return v.IsNumber() || v.IsBool() || isBigInteger(v) },
	"integer":  func(v jinja.Value) bool { return v.IsInt() || isBigInteger(v) },
}

func isIterable(v jinja.Value) bool {
	return v.IsList() || v.IsDict() || v.IsString() || v.IsUndefined()
}

// itemsOf returns what a loop over v gives.
func itemsOf(v jinja.Value) []jinja.Value {
	switch {
	case v.IsList():
		return slices.Clone(v.AsList().Items)
	case v.IsDict():
		return stringList(v.AsDict().Keys).AsList().Items
	case v.IsString():
		return stringList(strings.Split(v.AsString(), "")).AsList().Items
	}
	return nil
}

func joinFilter(v jinja.Value, args arguments) jinja.Value {
	var texts []string
	for _, item := range itemsOf(v) {
		if attribute := args.get(1, "attribute"); attribute.IsString() && item.IsDict() {
			item, _ = item.AsDict().Get(attribute.AsString())
		}
		texts = append(texts, str(item))
	}
	return jinja.NewString(strings.Join(texts, str(args.get(0, "d"))))
}

// dictSortFilter sorts by key, without regard to case unless it is asked to.
func dictSortFilter(v jinja.Value, args arguments) jinja.Value {
	if !v.IsDict() {
		return jinja.NewList(nil)
	}
	fold, order := strings.ToLower, 1
	if args.get(0, "case_sensitive").IsTruthy() {
		fold = strings.Clone
	}
	if args.get(2, "reverse").IsTruthy() {
		order = -1
	}
	pairs := pythonMethods["items"].call(v, arguments{})
	key := func(pair jinja.Value) string { return fold(pair.AsList().Get(0).AsString()) }
	slices.SortStableFunc(pairs.AsList().Items, func(a, b jinja.Value) int { return order * strings.Compare(key(a), key(b)) })
	return pairs
}

// mapFilter applies one of pythonFilters to each item.
func mapFilter(v jinja.Value, args arguments) jinja.Value {
	items := itemsOf(v)
	for i, item := range items {
		items[i] = pythonFilters[str(args.positional[0])](item, arguments{args.positional[1:], args.named})
	}
	return jinja.NewList(items)
}

// maxMacroDepth is about where Python gives up.
const maxMacroDepth = 256

// nesting counts macros as they begin and end. It makes endless recursion an
// error, which leaves the process alive to try another rendering.
func nesting() jinja.Value {
	var depth int64
	return jinja.NewCallable("nest", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		if depth += args[0].AsInt(); depth > maxMacroDepth {
			return jinja.None(), errors.New("endless recursion in a macro")
		}
		return jinja.NewString(""), nil
	})
}

// A method belongs to one kind of value.
type method struct {
	kind   string
	isKind func(jinja.Value) bool
	call   func(jinja.Value, arguments) jinja.Value
}

type stringMethod func(string, arguments) jinja.Value

func ofString(m stringMethod) method {
	return method{"string", jinja.Value.IsString, func(v jinja.Value, args arguments) jinja.Value { return m(v.AsString(), args) }}
}

type dictMethod func(*jinja.Dict, arguments) jinja.Value

func ofDict(m dictMethod) method {
	return method{"dict", jinja.Value.IsDict, func(v jinja.Value, args arguments) jinja.Value { return m(v.AsDict(), args) }}
}

var pythonMethods = map[string]method{
	"strip":      ofString(strip(strings.TrimFunc)),
	"lstrip":     ofString(strip(strings.TrimLeftFunc)),
	"rstrip":     ofString(strip(strings.TrimRightFunc)),
	"startswith": ofString(hasAny(strings.HasPrefix)),
	"endswith":   ofString(hasAny(strings.HasSuffix)),
	"split":      ofString(func(s string, args arguments) jinja.Value { return stringList(split(s, args)) }),
	// The engine hides these behind a key of the same name, such as a schema's "items".
	"keys":   ofDict(eachEntry(func(key, _ jinja.Value) jinja.Value { return key })),
	"values": ofDict(eachEntry(func(_, value jinja.Value) jinja.Value { return value })),
	"items":  ofDict(eachEntry(func(key, value jinja.Value) jinja.Value { return jinja.NewList([]jinja.Value{key, value}) })),
	"get":    ofDict(getEntry),
}

func addPythonBuiltins(values map[string]jinja.Value) {
	values[builtinPrefix+"nest"] = nesting()
	filters := maps.Clone(pythonFilters)
	filters["map"] = mapFilter
	for name, test := range pythonTests {
		filters["is_"+name] = func(v jinja.Value, args arguments) jinja.Value {
			return jinja.NewBool(test(v) == args.get(0, "").IsTruthy())
		}
	}
	for name, filter := range filters {
		values[builtinPrefix+name] = jinja.NewCallable(name, func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
			if len(args) == 0 {
				return jinja.None(), fmt.Errorf("%s is a filter", name)
			}
			return filter(args[0], arguments{args[1:], named}), nil
		})
	}
	for name, m := range pythonMethods {
		values[builtinPrefix+name] = jinja.NewCallable(name, func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
			if len(args) == 0 || !m.isKind(args[0]) {
				return jinja.None(), fmt.Errorf("only a %s has the method %s", m.kind, name)
			}
			return m.call(args[0], arguments{args[1:], named}), nil
		})
	}
}

func eachEntry(pick func(key, value jinja.Value) jinja.Value) dictMethod {
	return func(d *jinja.Dict, _ arguments) jinja.Value {
		picked := make([]jinja.Value, d.Len())
		for i, key := range d.Keys {
			picked[i] = pick(jinja.NewString(key), d.Data[key])
		}
		return jinja.NewList(picked)
	}
}

func getEntry(d *jinja.Dict, args arguments) jinja.Value {
	if value, ok := d.Get(str(args.get(0, ""))); ok {
		return value
	} else if len(args.positional) > 1 {
		return args.positional[1]
	}
	return jinja.None()
}

func isPythonSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f }

func strip(trim func(string, func(rune) bool) string) stringMethod {
	return func(s string, args arguments) jinja.Value {
		if chars := args.get(0, "chars"); chars.IsString() {
			return jinja.NewString(trim(s, func(r rune) bool { return strings.ContainsRune(chars.AsString(), r) }))
		}
		return jinja.NewString(trim(s, isPythonSpace))
	}
}

func hasAny(has func(s, affix string) bool) stringMethod {
	return func(s string, args arguments) jinja.Value {
		affixes := []jinja.Value{args.get(0, "")}
		if affixes[0].IsList() {
			affixes = affixes[0].AsList().Items
		}
		return jinja.NewBool(slices.ContainsFunc(affixes, func(affix jinja.Value) bool { return has(s, str(affix)) }))
	}
}

func split(s string, args arguments) (parts []string) {
	cuts := len(s)
	if most := args.get(1, "maxsplit"); most.IsInt() && most.AsInt() >= 0 {
		cuts = int(min(int64(cuts), most.AsInt()))
	}
	if separator := args.get(0, "sep"); separator.IsString() {
		return strings.SplitN(s, separator.AsString(), cuts+1)
	}
	for {
		if s = strings.TrimLeftFunc(s, isPythonSpace); s == "" {
			return parts
		}
		end := strings.IndexFunc(s, isPythonSpace)
		if end < 0 || len(parts) == cuts {
			end = len(s)
		}
		parts, s = append(parts, s[:end]), s[end:]
	}
}

func stringList(texts []string) jinja.Value {
	items := make([]jinja.Value, len(texts))
	for i, text := range texts {
		items[i] = jinja.NewString(text)
	}
	return jinja.NewList(items)
}
