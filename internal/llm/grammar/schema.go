package grammar

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// Limits on a schema.
const (
	maxSchemaBytes = 1 << 20
	maxSchemaDepth = 64
	maxProperties  = 1000    // of one object
	maxSteps       = 200_000 // in compiling it, which anyOf within allOf multiplies
)

// SchemaOptions change how a schema is read.
type SchemaOptions struct {
	ObjectsOnly bool // as for a tool's arguments
	Lenient     bool // pass over keywords that are invalid or cannot be enforced
	Spent       *int // if set, counts the work of several schemas against one limit
}

// Schema returns JSON texts that are all valid by a JSON Schema. They are not
// all the valid texts: properties come in the schema's order, for one.
func Schema(text []byte, opts SchemaOptions) (*Expr, error) {
	root, err := parseDocument(text)
	if err != nil {
		return nil, err
	}
	c := &compiler{
		root: root, lenient: opts.Lenient, steps: cmp.Or(opts.Spent, new(int)),
		rules: map[*value]*rule{}, done: map[string]*Expr{}, speller: speller{},
	}
	top := c.newRule(root)
	if opts.ObjectsOnly {
		top.types = objectType
	}
	e := c.compile(c.with(ruleSet{top}, root))
	switch {
	case c.err != nil:
		return nil, c.err
	case !prune(e):
		return nil, errors.New("no value fits the schema: look for bounds that cross, an empty enum, or a required property that holds itself")
	}
	return e, nil
}

// compiler keeps its first error, and does nothing much after it.
type compiler struct {
	root    *value
	lenient bool
	speller speller
	checker automaton // tries listed strings against other keywords

	rules     map[*value]*rule
	ruleCount int
	done      map[string]*Expr // by the ids of a ruleSet
	steps     *int
	err       error
}

func (c *compiler) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *compiler) invalid(keyword *value, why string) {
	if !c.lenient {
		c.fail(fmt.Errorf("%q at %.200s is not valid: %s", keyword.name, keyword.parent.path(), why))
	}
}

func (c *compiler) refuse(keyword *value, advice string) {
	if !c.lenient {
		c.fail(fmt.Errorf("%q at %.200s cannot be enforced: %s", keyword.name, keyword.parent.path(), advice))
	}
}

// spend counts steps, and reports whether to go on.
func (c *compiler) spend(steps int) bool {
	if *c.steps += steps; *c.steps > maxSteps && c.err == nil {
		c.err = errors.New("the schema is too complex: use fewer properties, patterns and combinations of anyOf")
	}
	return c.err == nil
}

// A ruleSet is rules that all apply to one value.
type ruleSet []*rule

// with returns set and the rules of schema, which may be nil.
func (c *compiler) with(set ruleSet, schema *value) ruleSet {
	if schema == nil {
		return set
	}
	set = slices.Clip(set)
	for queue := []*rule{c.rule(schema)}; len(queue) > 0 && c.spend(1+len(set)/16); queue = queue[1:] {
		if r := queue[0]; !slices.Contains(set, r) {
			set, queue = append(set, r), append(queue, r.also...)
		}
	}
	return set
}

func (set ruleSet) types() typeSet {
	types := allTypes
	for _, r := range set {
		types &= r.types
	}
	return types
}

func (r *rule) asksAnything() bool {
	return r.strict || r.types != allTypes || r.literals != nil || r.choices != nil
}

func (c *compiler) compile(set ruleSet) *Expr {
	set = slices.DeleteFunc(slices.Clone(set), func(r *rule) bool { return !r.asksAnything() })
	if len(set) == 0 {
		return anyValue
	}
	if !c.spend(len(set)) {
		return nothing
	}
	var key []byte
	for _, r := range set {
		key = binary.AppendUvarint(key, uint64(r.id))
	}
	e := c.done[string(key)]
	if e == nil {
		e = Choice() // entered first, for a schema that refers to itself
		c.done[string(key)] = e
		e.parts = c.alternatives(set)
	}
	return e
}

func (c *compiler) alternatives(set ruleSet) (parts []*Expr) {
	if i := slices.IndexFunc(set, func(r *rule) bool { return r.choices != nil }); i >= 0 {
		return c.choices(set[i].choices, slices.Delete(slices.Clone(set), i, i+1))
	}
	if literals, listed := c.literals(set); listed {
		return []*Expr{c.enum(set, literals)}
	}
	types := set.types()
	for t := nullType; t <= objectType; t <<= 1 {
		if types&t != 0 && (t != integerType || types&fractionType == 0) {
			parts = append(parts, c.typed(set, t))
		}
	}
	return parts
}

func (c *compiler) typed(set ruleSet, t typeSet) *Expr {
	switch t {
	case nullType:
		return Text("null")
	case booleanType:
		return anyBoolean
	case stringType:
		return quoted(c.chars(set))
	case arrayType:
		return c.array(set)
	case objectType:
		return c.object(set)
	default:
		return c.number(set, t == integerType)
	}
}

func (c *compiler) choices(list *value, rest ruleSet) (parts []*Expr) {
	var branches []ruleSet
	for _, item := range list.items {
		branch := c.with(rest, item)
		branches, parts = append(branches, branch), append(parts, c.compile(branch))
	}
	if list.name != "oneOf" || c.lenient {
		return parts
	}
	for i, a := range branches {
		if !c.spend(len(branches) / 8) {
			break
		}
		for j, b := range branches {
			if i != j && c.err == nil && !c.excludes(a, b, 0) {
				c.refuse(list, fmt.Sprintf("a value might fit both its schemas %d and %d: use anyOf", i, j))
			}
		}
	}
	return parts
}

// literals returns the values that every enum and const in set lists, if there is one.
func (c *compiler) literals(set ruleSet) (values []*value, listed bool) {
	for _, r := range set {
		if r.literals == nil || !c.spend(len(r.literals.items)+r.literals.size/32) {
			continue
		}
		if !listed {
			values, listed = slices.Clone(r.literals.items), true
			continue
		}
		values = common(values, r.literals.items)
	}
	types := set.types()
	return slices.DeleteFunc(values, func(v *value) bool { return v.kind&types == 0 }), listed
}

// common returns those of a that are in b.
func common(a, b []*value) []*value {
	inB := map[string]bool{}
	for _, v := range b {
		inB[v.identity()] = true
	}
	return slices.DeleteFunc(a, func(v *value) bool { return !inB[v.identity()] })
}

// enum is those of values that the rest of set allows.
func (c *compiler) enum(set ruleSet, values []*value) *Expr {
	limited := slices.ContainsFunc(set, func(r *rule) bool { return r.strict })
	cases := map[string]*Expr{}
	var stringForm *Expr
	for _, v := range values {
		fits, spelling := true, v.spelling()
		switch {
		case c.err != nil || !limited:
		case v.number != nil:
			fits = set.inBounds(v.number)
		case v.kind == stringType:
			if stringForm == nil {
				stringForm = quoted(c.chars(set))
			}
			fits = stringForm.parts[1] == freeChars || c.matches(stringForm, spelling)
		case v.kind == arrayType || v.kind == objectType:
			keyword := v
			if v.name != "const" {
				keyword = v.parent
			}
			c.refuse(keyword, "an array or an object in it cannot be checked against other keywords: remove them")
		}
		if fits {
			cases[spelling] = empty
		}
	}
	return Cases(cases)
}

func (c *compiler) matches(e *Expr, text string) bool {
	a := &c.checker
	s := a.start(e)
	for i := 0; i < len(text) && c.spend(a.work/2); i++ {
		a.work = 0
		s = a.step(s, text[i])
	}
	return s.complete
}

// excludes reports whether no value that is written for a can be valid by b. It may miss that.
func (c *compiler) excludes(a, b ruleSet, depth int) bool {
	shared := a.types() & b.types()
	ofA, aListed := c.literals(a)
	ofB, bListed := c.literals(b)
	switch {
	case shared == 0:
		return true
	case aListed && bListed:
		return len(common(ofA, ofB)) == 0
	case aListed || bListed:
		return !slices.ContainsFunc(append(ofA, ofB...), func(v *value) bool { return v.kind&shared != 0 })
	case shared != objectType || depth == 3 || !c.spend(1):
		return false
	}
	shapeA, shapeB := c.shape(a), c.shape(b)
	settled := !slices.ContainsFunc(a, func(r *rule) bool { return r.choices != nil })
	for _, name := range slices.Concat(shapeB.names, shapeA.names) {
		switch {
		case c.err != nil || !shapeA.required[name] && !shapeB.required[name]:
		case settled && !shapeA.open && !slices.Contains(shapeA.names, name):
			return true
		case c.excludes(c.property(a, name), c.property(b, name), depth+1):
			return true
		}
	}
	return false
}
