package grammar

import (
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// keywordTypes are the types that a keyword's value may have, in any draft from
// the fourth on. Other keywords are annotations, which ask nothing.
var keywordTypes = map[string]typeSet{
	"type": stringType | arrayType, "enum": arrayType, "const": allTypes, "nullable": allTypes, "discriminator": allTypes,
	"$ref": stringType, "$dynamicRef": stringType, "$recursiveRef": stringType,
	"allOf": arrayType, "anyOf": arrayType, "oneOf": arrayType,
	"not": schemaTypes, "if": schemaTypes, "then": schemaTypes, "else": schemaTypes,
	"dependencies": objectType, "dependentRequired": objectType, "dependentSchemas": objectType,

	"minimum": numberTypes, "maximum": numberTypes, "multipleOf": numberTypes,
	"exclusiveMinimum": numberTypes | booleanType, "exclusiveMaximum": numberTypes | booleanType,
	"minLength": integerType, "maxLength": integerType, "pattern": stringType, "format": stringType,

	"minItems": integerType, "maxItems": integerType, "uniqueItems": booleanType, "prefixItems": arrayType,
	"items": schemaTypes | arrayType, "additionalItems": schemaTypes, "unevaluatedItems": schemaTypes,
	"contains": schemaTypes, "minContains": integerType, "maxContains": integerType,

	"minProperties": integerType, "maxProperties": integerType, "required": arrayType,
	"properties": objectType, "patternProperties": objectType, "propertyNames": schemaTypes,
	"additionalProperties": schemaTypes, "unevaluatedProperties": schemaTypes,
}

// keyword is a member of a schema object.
type keyword struct {
	value
	name     string
	siblings []keyword
}

func (k keyword) sibling(name string) value {
	for _, other := range k.siblings {
		if other.name == name {
			return other.value
		}
	}
	return value{}
}

// isNullable reads OpenAPI's way to allow null.
func (k keyword) isNullable() bool { return k.sibling("nullable").Type == gjson.True }

func (c *compiler) invalid(k keyword, why string) {
	if !c.Lenient && c.err == nil {
		path := pathTo(c.root, k.Index)
		c.fail(fmt.Errorf("%q at %.200s is not valid: %s", k.name, path[:max(strings.LastIndex(path, "/"), 1)], why))
	}
}

func (c *compiler) givenTwice(v value) {
	c.fail(fmt.Errorf("%.200s is given twice", pathTo(c.root, v.Index)))
}

// rule reads a schema, which may be absent.
func (c *compiler) rule(v value) *rule {
	switch {
	case !v.Exists():
		return nil
	case !c.spend(1) || v.Type == gjson.True:
		return c.ofTypes(allTypes)
	case v.Type == gjson.False:
		return c.ofTypes(0)
	case !v.IsObject():
		c.fail(fmt.Errorf("%.200s must be a schema: an object, true or false", pathTo(c.root, v.Index)))
		return c.ofTypes(0)
	case c.rules[v.Index] != nil:
		return c.rules[v.Index]
	}
	keywords := c.keywords(v)
	if len(keywords) == 0 {
		return c.ofTypes(allTypes)
	}
	if len(keywords) == 1 && keywords[0].name == "type" {
		c.rules[v.Index] = c.ofTypes(c.readTypes(keywords[0]))
		return c.rules[v.Index]
	}
	r := c.newRule(allTypes)
	c.rules[v.Index] = r
	if c.enter() {
		for _, k := range keywords {
			c.read(r, k)
		}
	}
	c.depth--
	return r
}

func (c *compiler) keywords(schema value) (keywords []keyword) {
	c.spend(len(schema.Raw) / 4096)
	for key, v := range schema.ForEach {
		k := keyword{v, key.Str, keywords}
		switch types, known := keywordTypes[k.name]; {
		case !known || c.err != nil:
		case k.sibling(k.name).Exists():
			c.givenTwice(v)
		case types&typeOf(v) == 0:
			c.invalid(k, "its value has the wrong type")
		default:
			keywords = append(keywords, k)
		}
	}
	for i := range keywords {
		keywords[i].siblings = keywords
	}
	return keywords
}

func (c *compiler) ruleList(list value) (rules []*rule) {
	for _, item := range list.ForEach {
		if rules = append(rules, c.rule(item)); c.err != nil {
			break
		}
	}
	return rules
}

func (c *compiler) read(r *rule, k keyword) {
	also := func(b branching) {
		b.keyword = k.name
		r.also = append(r.also, c.branchRule(b))
	}
	switch k.name {
	case "type":
		r.types = c.readTypes(k)
	case "enum":
		r.literals = newLiterals()
		for _, item := range k.ForEach {
			c.readLiteral(r.literals, item)
		}
		if k.isNullable() {
			r.literals.add(gjson.Parse("null"))
		}
	case "const":
		only := c.newRule(allTypes)
		only.literals = newLiterals()
		c.readLiteral(only.literals, k.value)
		r.also = append(r.also, only)
	case "anyOf", "oneOf":
		also(branching{choices: c.ruleList(k.value), tag: k.sibling("discriminator").Get("propertyName").Str})
	case "allOf":
		r.also = append(r.also, c.ruleList(k.value)...)
	case "not":
		also(branching{condition: c.rule(k.value), then: c.ofTypes(0)})
	case "if":
		also(branching{condition: c.rule(k.value), then: c.rule(k.sibling("then")), otherwise: c.rule(k.sibling("else"))})
	case "dependencies", "dependentRequired", "dependentSchemas":
		for key, v := range k.ForEach {
			if c.err != nil {
				break
			}
			also(branching{condition: c.requiring(key.Str), then: c.readDependency(k, v)})
		}
	case "$ref", "$dynamicRef", "$recursiveRef":
		if target := c.rule(c.find(k.Str)); target != nil {
			target.shared, r.also = true, append(r.also, target)
		} else {
			c.invalid(k, fmt.Sprintf("%.100q is not a place in this schema, such as #/$defs/name", k.Str))
		}
	case "nullable", "discriminator", "then", "else", "additionalItems": // read with another keyword
	default:
		r.limited = true
		c.readForScalars(r, k)
		c.readForArrays(r, k)
		c.readForObjects(r, k)
	}
}

func (c *compiler) readLiteral(l *literals, v value) {
	steps := 2 + len(v.Raw)/64
	if v.Type == gjson.JSON {
		steps += len(v.Raw) // its grammar has several expressions for each part
	}
	if c.spend(steps) {
		l.add(v)
	}
}

func (c *compiler) readDependency(k keyword, v value) *rule {
	if v.IsArray() {
		k.value = v
		return c.requiring(c.readNames(k)...)
	}
	return c.rule(v)
}

func (c *compiler) readForScalars(r *rule, k keyword) {
	// The fourth draft marks a bound as exclusive with a flag beside it.
	flagged := func(name string) bool { return k.sibling(name).Type == gjson.True }
	switch k.name {
	case "minimum", "exclusiveMinimum":
		if k.Type == gjson.Number {
			r.lower = append(r.lower, bound{c.readNumber(k), k.name != "minimum" || flagged("exclusiveMinimum")})
		}
	case "maximum", "exclusiveMaximum":
		if k.Type == gjson.Number {
			r.upper = append(r.upper, bound{c.readNumber(k), k.name != "maximum" || flagged("exclusiveMaximum")})
		}
	case "multipleOf":
		if step := c.readNumber(k); step.sign > 0 {
			r.multiple = &step
		} else {
			c.invalid(k, "it must be more than 0")
		}
	case "minLength", "maxLength":
		c.readCount(&r.length, k)
	case "pattern":
		if p := c.readPattern(k, k.Str); p != nil {
			r.patterns = append(r.patterns, patternTest{pattern: p})
		}
	case "format":
		f := formats[k.Str]
		for _, source := range f.patterns {
			if p := c.readPattern(k, source); p != nil {
				r.patterns = append(r.patterns, patternTest{pattern: p, format: true, yields: k.sibling("pattern").Exists()})
			}
		}
		if f.longest > 0 {
			r.length.most = min(r.length.most, f.longest)
		}
	}
}

func (c *compiler) readForArrays(r *rule, k keyword) {
	switch k.name {
	case "minItems", "maxItems":
		c.readCount(&r.count, k)
	case "minContains", "maxContains":
		c.readCount(&r.containsCount, k)
	case "uniqueItems":
		r.unique = k.Bool()
	case "contains":
		r.contains = c.rule(k.value)
	case "unevaluatedItems":
		r.unevaluatedItems = c.rule(k.value)
	case "items", "prefixItems":
		if !k.IsArray() {
			r.items = c.rule(k.value)
		} else if r.prefix = c.ruleList(k.value); k.name == "items" {
			r.items = c.rule(k.sibling("additionalItems"))
		}
	}
}

func (c *compiler) readForObjects(r *rule, k keyword) {
	switch k.name {
	case "minProperties", "maxProperties":
		c.readCount(&r.size, k)
	case "required":
		r.required = c.readNames(k)
	case "additionalProperties":
		r.additional = c.rule(k.value)
	case "unevaluatedProperties":
		r.unevaluatedProperties = c.rule(k.value)
	case "propertyNames":
		r.keys = c.rule(k.value)
	case "properties":
		r.properties = map[string]*rule{}
		for key, v := range k.ForEach {
			if c.err != nil {
				break
			}
			if r.properties[key.Str] != nil {
				c.givenTwice(v)
			}
			r.names, r.properties[key.Str] = append(r.names, key.Str), c.rule(v)
		}
	case "patternProperties":
		for key, v := range k.ForEach {
			if p := c.readPattern(k, key.Str); p != nil {
				r.patternProperties = append(r.patternProperties, patternProperty{p, c.rule(v)})
			}
		}
	}
}

func (c *compiler) readNames(k keyword) (names []string) {
	for _, name := range k.ForEach {
		if name.Type != gjson.String {
			c.invalid(k, "it must list strings")
		} else if c.spend(1) {
			names = append(names, name.Str)
		}
	}
	return names
}

func (c *compiler) readPattern(k keyword, source string) *pattern {
	p, err := c.pattern(source)
	if err != nil && c.err == nil {
		c.invalid(k, fmt.Sprintf("%.200s", err))
	}
	return p
}

func (c *compiler) readTypes(k keyword) (types typeSet) {
	for _, name := range k.ForEach { // a string is its own only item
		if typeNames[name.Str] == 0 {
			c.invalid(k, fmt.Sprintf("%.40s is not one of object, array, string, number, integer, boolean and null", name.Raw))
			return allTypes
		}
		types |= typeNames[name.Str]
	}
	if k.isNullable() {
		types |= nullType
	}
	return types
}

func (c *compiler) readNumber(k keyword) decimal {
	const mostDigits = 400 // more than a float64 has in any spelling
	d := parseDecimal(k.Raw)
	if max(len(d.digits), d.order, -d.order) > mostDigits && c.err == nil {
		c.fail(fmt.Errorf("the number at %.200s is too long, too large or too small", pathTo(c.root, k.Index)))
	}
	return d
}

func (c *compiler) readCount(s *span, k keyword) {
	switch n := parseDecimal(k.Raw); {
	case n.sign < 0:
		c.invalid(k, "it must not be negative")
	case strings.HasPrefix(k.name, "min"):
		s.least = n.clamped()
	default:
		s.most = min(s.most, n.clamped())
	}
}
