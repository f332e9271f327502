package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"regexp"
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
	allTypes    = objectType<<1 - 1
)

var typeNames = map[string]typeSet{
	"null": nullType, "boolean": booleanType, "integer": integerType, "number": numberTypes,
	"string": stringType, "array": arrayType, "object": objectType,
}

// value is a part of a schema's JSON, with its keys in order.
type value struct {
	kind   typeSet
	text   string // a string's contents, or another scalar's spelling
	size   int    // in bytes of the schema
	number *big.Rat
	keys   []string
	items  []*value
	byKey  map[string]*value

	parent *value
	name   string // within parent
}

var (
	// A number with a longer spelling or exponent is costly to hold exactly.
	modestNumber = regexp.MustCompile(`^[-.\d]{1,400}(?:[eE][-+]?0*\d{1,3})?$`)

	pointerEscapes, pointerUnescapes = strings.NewReplacer("~", "~0", "/", "~1"), strings.NewReplacer("~1", "/", "~0", "~")
)

func parseDocument(text []byte) (*value, error) {
	if len(text) > maxSchemaBytes {
		return nil, fmt.Errorf("the schema has %d bytes, and the limit is %d", len(text), maxSchemaBytes)
	}
	if !json.Valid(text) || !utf8.Valid(text) {
		return nil, errors.New("the schema is not valid JSON")
	}
	root := &value{}
	return root, root.parse(gjson.ParseBytes(text), 0)
}

func (v *value) parse(r gjson.Result, depth int) (err error) {
	v.size = len(r.Raw)
	switch r.Type {
	case gjson.Null:
		v.kind, v.text = nullType, "null"
	case gjson.False, gjson.True:
		v.kind, v.text = booleanType, r.String()
	case gjson.String:
		v.kind, v.text = stringType, r.Str
	case gjson.Number:
		if !modestNumber.MatchString(r.Raw) {
			return fmt.Errorf("the number at %s is too long, too large or too small", v.path())
		}
		v.kind, v.text = fractionType, r.Raw
		if v.number, _ = new(big.Rat).SetString(r.Raw); v.number.IsInt() {
			v.kind = integerType
		}
	case gjson.JSON:
		if depth == maxSchemaDepth {
			return fmt.Errorf("the schema is nested more than %d deep: flatten it, or use $ref", maxSchemaDepth)
		}
		if v.kind = arrayType; r.IsObject() {
			v.kind, v.byKey = objectType, map[string]*value{}
		}
		r.ForEach(func(key, item gjson.Result) bool {
			err = v.add(key.String(), item, depth+1)
			return err == nil
		})
	}
	return err
}

func (v *value) add(key string, r gjson.Result, depth int) error {
	item := &value{parent: v, name: key}
	if v.kind == objectType {
		if v.byKey[key] != nil {
			return fmt.Errorf("%s is given twice", item.path())
		}
		v.keys, v.byKey[key] = append(v.keys, key), item
	}
	v.items = append(v.items, item)
	return item.parse(r, depth)
}

func (v *value) path() string {
	if v.parent == nil {
		return "#"
	}
	return v.parent.path() + "/" + pointerEscapes.Replace(v.name)
}

// find follows a reference such as #/$defs/node, or returns nil.
func (v *value) find(reference string) *value {
	reference, err := url.PathUnescape(reference)
	steps := strings.Split(reference, "/")
	if err != nil || steps[0] != "#" {
		return nil
	}
	for _, step := range steps[1:] {
		if i, err := strconv.Atoi(step); err == nil && v.kind == arrayType && i >= 0 && i < len(v.items) {
			v = v.items[i]
		} else if v = v.byKey[pointerUnescapes.Replace(step)]; v == nil {
			return nil
		}
	}
	return v
}

// identity is the same for two values just when JSON Schema calls them equal.
func (v *value) identity() string {
	if v.number != nil {
		return v.number.RatString()
	}
	if len(v.items) == 0 {
		return v.spelling()
	}
	parts := make([]string, len(v.items))
	for i, item := range v.items {
		parts[i] = strconv.Quote(item.name) + item.identity()
	}
	slices.Sort(parts)
	return fmt.Sprint(v.kind, parts)
}
