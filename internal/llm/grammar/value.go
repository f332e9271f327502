package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// typeSet has a bit for each type of JSON value.
type typeSet uint8

const (
	nullType typeSet = 1 << iota
	booleanType
	integerType
	fractionType
	stringType
	arrayType
	objectType

	numberTypes = integerType | fractionType
	schemaTypes = objectType | booleanType
	allTypes    = objectType<<1 - 1
)

var typeNames = map[string]typeSet{
	"null": nullType, "boolean": booleanType, "integer": integerType, "number": numberTypes,
	"string": stringType, "array": arrayType, "object": objectType,
}

// value is a part of a JSON text, read in place, so that what is never looked
// at takes no memory. Its Index tells it from the other parts.
type value = gjson.Result

func typeOf(v value) typeSet {
	switch {
	case v.Type == gjson.String:
		return stringType
	case v.Type == gjson.Number && parseDecimal(v.Raw).scale() >= 0:
		return integerType
	case v.Type == gjson.Number:
		return fractionType
	case v.IsBool():
		return booleanType
	case v.IsArray():
		return arrayType
	case v.IsObject():
		return objectType
	}
	return nullType
}

func stringValue(text string) value { return gjson.Parse(`"` + Escape(text) + `"`) }

func parseDocument(text []byte) (value, error) {
	switch {
	case len(text) > maxSchemaBytes:
		return value{}, fmt.Errorf("the schema has %d bytes, and the limit is %d", len(text), maxSchemaBytes)
	case nesting(text) > maxSchemaDepth:
		return value{}, fmt.Errorf("the schema is nested more than %d deep: flatten it, or use $ref", maxSchemaDepth)
	case !json.Valid(text) || !utf8.Valid(text):
		return value{}, errors.New("the schema is not valid JSON")
	}
	return gjson.ParseBytes(text), nil
}

func nesting(text []byte) (deepest int) {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
			deepest = max(deepest, depth)
		case c == '}' || c == ']':
			depth--
		}
	}
	return deepest
}

var pointerEscapes, pointerUnescapes = strings.NewReplacer("~", "~0", "/", "~1"), strings.NewReplacer("~1", "/", "~0", "~")

// pathTo is the JSON pointer of the part of root that has the given Index.
func pathTo(root value, index int) string {
	path := "#"
	for found := true; found && root.Index != index && root.Type == gjson.JSON; {
		found = false
		for key, item := range root.ForEach {
			if found = item.Index <= index && index < item.Index+len(item.Raw); found {
				path, root = path+"/"+pointerEscapes.Replace(key.String()), item
				break
			}
		}
	}
	return path
}

// identity is the same for two values just when JSON Schema calls them equal.
func identity(v value) string {
	switch v.Type {
	case gjson.String:
		return `"` + v.Str
	case gjson.Number:
		return fmt.Sprint(parseDecimal(v.Raw))
	case gjson.JSON:
		var parts []string
		for key, item := range v.ForEach {
			inner := identity(item)
			parts = append(parts, strconv.Quote(key.String())+strconv.Itoa(len(inner))+":"+inner)
		}
		slices.Sort(parts)
		return v.Raw[:1] + strings.Join(parts, "")
	default:
		return v.Raw
	}
}

// literals are the values that an enum or a const lists.
type literals struct {
	texts      []string // their JSON, each value once
	identities map[string]bool
	size       int // in bytes
}

func newLiterals() *literals { return &literals{identities: map[string]bool{}} }

func (l *literals) add(v value) {
	if id := identity(v); !l.identities[id] {
		l.identities[id], l.texts, l.size = true, append(l.texts, v.Raw), l.size+len(v.Raw)
	}
}

func (l *literals) has(v value) bool { return l != nil && l.identities[identity(v)] }
