package grammar

import (
	"fmt"
	"math/big"
	"slices"
)

// A rule is what one schema object asks of a value, apart from what it refers to.
type rule struct {
	id     int
	source *value

	types    typeSet
	literals *value // an array of the only values allowed
	strict   bool   // some keyword but type, enum and const applies

	lower, upper []bound
	length       span
	patterns     []*value // the keywords pattern and format

	count                  span
	prefix                 []*value
	items                  *value
	properties, additional *value
	required               []string

	also    []*rule // $ref, allOf, and rules that stand for const, anyOf and oneOf
	choices *value  // an anyOf or oneOf list; such a rule asks nothing else
}

// span bounds a length.
type span struct{ least, most int }

var anySpan = span{0, Unbounded}

func (s span) and(t span) span { return span{max(s.least, t.least), min(s.most, t.most)} }

type bound struct {
	limit     *big.Rat
	exclusive bool
}

// unenforceable keywords limit a value in ways that a grammar cannot. Keywords
// that JSON Schema does not define, and annotations, ask nothing.
var unenforceable = []string{
	"not", "if", "contains", "patternProperties", "dependencies", "dependentRequired", "dependentSchemas",
	"unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef", "minProperties", "maxProperties",
	"propertyNames", "uniqueItems", "multipleOf",
}

// harmless are the uses of those keywords that ask nothing.
var harmless = []string{"uniqueItems:false", "minProperties:0", `propertyNames:{"type": "string"}`}

// keywordTypes are the types that a keyword's value may have.
var keywordTypes = map[string]typeSet{
	"type": stringType | arrayType, "enum": arrayType, "$ref": stringType,
	"allOf": arrayType, "anyOf": arrayType, "oneOf": arrayType,
	"minimum": numberTypes, "maximum": numberTypes,
	"exclusiveMinimum": numberTypes | booleanType, "exclusiveMaximum": numberTypes | booleanType,
	"minLength": integerType, "maxLength": integerType, "pattern": stringType, "format": stringType,
	"minItems": integerType, "maxItems": integerType, "prefixItems": arrayType,
	"items": objectType | booleanType | arrayType, "additionalItems": objectType | booleanType,
	"properties": objectType, "required": arrayType, "additionalProperties": objectType | booleanType,
}

func (c *compiler) newRule(source *value) *rule {
	c.spend(1)
	c.ruleCount++
	return &rule{id: c.ruleCount, source: source, types: allTypes, length: anySpan, count: anySpan}
}

func (c *compiler) rule(v *value) *rule {
	if r := c.rules[v]; r != nil {
		return r
	}
	r := c.newRule(v)
	c.rules[v] = r
	switch {
	case c.err != nil:
	case v.kind == booleanType && v.text == "false":
		r.types = 0
	case v.kind != booleanType && v.kind != objectType:
		c.fail(fmt.Errorf("%s must be a schema: an object, true or false", v.path()))
	default:
		for _, keyword := range v.items {
			c.read(r, keyword)
		}
	}
	return r
}

func (c *compiler) read(r *rule, v *value) {
	if types, known := keywordTypes[v.name]; known && types&v.kind == 0 {
		c.invalid(v, "its value has the wrong type")
		return
	}
	switch v.name {
	case "type":
		r.types = c.readTypes(v)
	case "enum":
		r.literals = v
	case "const":
		only := c.newRule(v)
		only.literals = &value{items: []*value{v}, size: v.size}
		r.also = append(r.also, only)
	case "anyOf", "oneOf":
		choice := c.newRule(v)
		choice.choices = v
		r.also = append(r.also, choice)
	case "allOf":
		for _, item := range v.items {
			r.also = append(r.also, c.rule(item))
		}
	case "$ref":
		if target := c.root.find(v.text); target != nil {
			r.also = append(r.also, c.rule(target))
		} else {
			c.invalid(v, fmt.Sprintf("%.100q is not a place in this schema, such as #/$defs/name", v.text))
		}
	default:
		if _, known := keywordTypes[v.name]; known {
			r.strict = true
			c.readLimit(r, v)
		} else if slices.Contains(unenforceable, v.name) && !slices.Contains(harmless, v.name+":"+v.spelling()) {
			c.refuse(v, "remove it")
		}
	}
}

func (c *compiler) readLimit(r *rule, v *value) {
	siblings := v.parent.byKey
	// The fourth draft marks a bound as exclusive with a flag beside it.
	flagged := func(name string) bool { return siblings[name] != nil && siblings[name].text == "true" }
	switch v.name {
	case "minimum", "exclusiveMinimum":
		r.lower = appendBound(r.lower, v, v.name != "minimum" || flagged("exclusiveMinimum"))
	case "maximum", "exclusiveMaximum":
		r.upper = appendBound(r.upper, v, v.name != "maximum" || flagged("exclusiveMaximum"))
	case "minLength":
		r.length.least = c.readCount(v)
	case "maxLength":
		r.length.most = c.readCount(v)
	case "minItems":
		r.count.least = c.readCount(v)
	case "maxItems":
		r.count.most = c.readCount(v)
	case "pattern", "format":
		r.patterns = append(r.patterns, v)
	case "items", "prefixItems":
		if v.kind != arrayType {
			r.items = v
		} else if r.prefix = v.items; v.name == "items" {
			r.items = siblings["additionalItems"]
		}
	case "properties":
		r.properties = v
	case "additionalProperties":
		r.additional = v
	case "required":
		for _, name := range v.items {
			if r.required = append(r.required, name.text); name.kind != stringType {
				c.invalid(v, "it must list strings")
			}
		}
	}
}

func appendBound(bounds []bound, v *value, exclusive bool) []bound {
	if v.number == nil {
		return bounds
	}
	return append(bounds, bound{v.number, exclusive})
}

func (c *compiler) readTypes(v *value) (types typeSet) {
	names := v.items
	if v.kind == stringType {
		names = []*value{v}
	}
	for _, name := range names {
		if typeNames[name.text] == 0 || name.kind != stringType {
			c.invalid(v, fmt.Sprintf("%.40s is not one of object, array, string, number, integer, boolean and null", name.spelling()))
			return allTypes
		}
		types |= typeNames[name.text]
	}
	return types
}

func (c *compiler) readCount(v *value) int {
	n := v.number.Num()
	switch {
	case n.Sign() < 0:
		c.invalid(v, "it must not be negative")
		return 0
	case n.Cmp(big.NewInt(Unbounded)) > 0:
		return Unbounded
	}
	return int(n.Int64())
}
