package grammar

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/tidwall/gjson"
)

// Limits on a schema.
const (
	maxSchemaBytes = 1 << 20
	maxSchemaDepth = 64
	maxProperties  = 1000 // of one object
	// maxSteps bounds the time and memory of compiling, which anyOf within allOf
	// multiplies. A step stands for about 100 bytes.
	maxSteps  = 200_000
	ruleSteps = 5
	// maxRefDepth bounds the stack, which a chain of references deepens.
	maxRefDepth = 1000
)

var (
	errTooComplex = errors.New("the schema is too complex: use fewer properties, patterns and combinations of anyOf")
	errNoValue    = errors.New("no value fits the schema: look for bounds that cross, an empty enum, or a required property that holds itself")
)

// SchemaOptions change how a schema is read.
type SchemaOptions struct {
	// Arguments is for a tool's: they are an object, and keys come in any order, each once.
	Arguments bool
	// Lenient passes over keywords that are malformed.
	Lenient bool
	// Notation, if set, is how a tool's arguments are written instead of as JSON.
	Notation *Notation
}

// Schema is a compiled JSON Schema. It is safe for concurrent use.
type Schema struct {
	// Expr is the texts that a model may write. It holds most keywords in
	// full, and leaves the rest to Check.
	Expr *Expr

	root      *rule
	arguments bool
	oddKeys   []string
}

// Compiler compiles the schemas of one request, within one limit on their work.
type Compiler struct {
	steps       int
	machineWork int
	// loose leaves conditions to the check, once they have proved too costly to hold.
	loose bool

	speller  speller
	patterns map[string]*pattern
	scalars  map[string]*Expr // strings and numbers, by what is asked of them
	// properties is kept for one request only, or its cost would tell of other users' patterns.
	properties map[string]runeSet
}

// NewCompiler returns a compiler that has done no work.
func NewCompiler() *Compiler {
	return &Compiler{speller: speller{}, patterns: map[string]*pattern{}, scalars: map[string]*Expr{}, properties: map[string]runeSet{}}
}

// compiler works on one schema. It keeps its first error, and does nothing much after it.
type compiler struct {
	*Compiler
	SchemaOptions
	root    value
	checker *checker // tries listed values and names against other keywords

	rules     map[int]*rule // by the Index of their source
	typeRules [allTypes + 1]*rule
	negations map[*rule]*rule
	ruleCount int
	children  map[int]map[string]value
	anchors   map[string]value

	writing  writing
	oddKeys  map[string]bool
	done     map[compiled]*Expr
	readings int // how many branches run side by side where the compiler is
	depth    int
	err      error
}

// compiled names an Expr by the ids of its ruleSet.
type compiled struct {
	ids string
	writing
}

// Compile reads a JSON Schema of any draft from the fourth on.
func (shared *Compiler) Compile(text []byte, opts SchemaOptions) (*Schema, error) {
	root, err := parseDocument(text)
	if err != nil {
		return nil, err
	}
	c := &compiler{
		Compiler: shared, SchemaOptions: opts, root: root, checker: newChecker(), readings: 1,
		rules: map[int]*rule{}, negations: map[*rule]*rule{}, children: map[int]map[string]value{}, done: map[compiled]*Expr{},
		writing: writing{tagged: opts.Notation != nil}, oddKeys: map[string]bool{},
	}
	s := &Schema{root: c.rule(root), arguments: opts.Arguments}
	if opts.Arguments {
		s.root = c.imply(objectType, func(r *rule) { r.limited, r.also = false, []*rule{s.root} })
	}
	if c.err != nil {
		return nil, c.err
	}
	before := c.steps
	if s.Expr = c.compile(c.with(nil, s.root)); errors.Is(c.err, errTooComplex) && !c.loose && len(c.negations) > 0 {
		c.loose, c.steps, c.err, c.done, c.negations, c.checker = true, before, nil, map[compiled]*Expr{}, nil, newChecker()
		s.Expr = c.compile(c.with(nil, s.root))
	}
	switch {
	case c.err != nil:
		return nil, c.err
	case !Prune(s.Expr):
		return nil, errNoValue
	}
	if s.oddKeys = longestFirst(c.oddKeys); opts.Notation == nil {
		s.Expr = Sequence(valueMark, s.Expr)
	}
	return s, nil
}

func (c *compiler) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// spend counts steps, and reports whether to go on.
func (c *compiler) spend(steps int) bool {
	if c.steps += steps; c.steps > maxSteps {
		c.fail(errTooComplex)
	}
	return c.err == nil
}

// enter goes a level deeper, and reports whether to go on. The caller comes back up.
func (c *compiler) enter() bool {
	if c.depth++; c.depth > maxRefDepth {
		c.fail(errTooComplex)
	}
	return c.err == nil
}

// ask puts a question to the checker, and counts its work.
func (c *compiler) ask(question func(*checker) bool) bool {
	const checksInAStep = 16
	before := c.checker.steps
	answer := c.err == nil && question(c.checker)
	if c.spend(c.checker.steps/checksInAStep - before/checksInAStep); c.checker.gaveUp {
		c.fail(errTooComplex)
	}
	return answer
}

// fits reports whether v is valid by every rule in set.
func (c *compiler) fits(set ruleSet, v value) bool {
	return c.ask(func(k *checker) bool {
		clear(k.known)
		return !slices.ContainsFunc(set, func(r *rule) bool { return !k.fits(r, v) })
	})
}

func (c *compiler) compile(set ruleSet) *Expr {
	set = slices.DeleteFunc(slices.Clone(set), func(r *rule) bool { return !r.asksAnything() })
	switch {
	case !c.spend(len(set)) || set.types() == 0:
		return nothing
	case len(set) == 0 && c.Notation == nil:
		return anyValue
	}
	var key []byte
	for _, r := range set {
		key = binary.AppendUvarint(key, uint64(r.id))
	}
	e := c.done[compiled{string(key), c.writing}]
	if e == nil {
		e = Choice() // entered first, for a schema that refers to itself
		c.done[compiled{string(key), c.writing}] = e
		if c.spend(2); c.enter() {
			e.parts = c.alternatives(set)
		}
		c.depth--
	}
	return e
}

func (c *compiler) alternatives(set ruleSet) (parts []*Expr) {
	if texts, listed := c.literals(set); listed {
		return []*Expr{c.enum(texts)}
	}
	if i := slices.IndexFunc(set, func(r *rule) bool { return r.branch != nil }); i >= 0 {
		return c.fork(set[i].branch, slices.Delete(slices.Clone(set), i, i+1))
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
		return c.enum(c.fitting(set, []string{"null"}))
	case booleanType:
		return c.enum(c.fitting(set, []string{"true", "false"}))
	case stringType:
		return c.string(set)
	case arrayType:
		return c.array(set)
	case objectType:
		return c.object(set)
	default:
		return c.number(set, t == integerType)
	}
}

// literals returns the JSON of the values that fit set, if an enum or a const lists them.
func (c *compiler) literals(set ruleSet) (texts []string, listed bool) {
	i := slices.IndexFunc(set, func(r *rule) bool { return r.literals != nil })
	if i < 0 {
		return nil, false
	}
	if l := set[i].literals; c.spend(len(l.texts)/4 + l.size/64) {
		texts = c.fitting(set, l.texts)
	}
	return texts, true
}

func (c *compiler) fitting(set ruleSet, texts []string) []string {
	return slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return !c.fits(set, gjson.Parse(text)) })
}

func (c *compiler) enum(texts []string) *Expr {
	if !c.spend(3 * len(texts)) {
		return nothing
	}
	scalars, e := map[string]*Expr{}, Choice()
	for _, text := range texts {
		if v := gjson.Parse(text); v.Type == gjson.JSON {
			e.parts = append(e.parts, c.literal(v))
		} else {
			c.spellings(v, scalars)
		}
	}
	e.parts = append(e.parts, Cases(scalars))
	return e
}

// literal is the ways to write one value.
func (c *compiler) literal(v value) *Expr {
	if v.Type != gjson.JSON {
		return c.scalar(v)
	}
	list := &Expr{kind: membersKind, max: Unbounded, ordered: v.IsArray() || !c.Arguments}
	for key, item := range v.ForEach {
		if !c.spend(memberSteps) {
			return nothing
		}
		var member *Expr
		if v.IsObject() {
			member = c.namedMember(key.Str, c.ofLiteral(item))
		} else {
			member = Sequence(c.element(c.ofLiteral(item)))
		}
		member.required, list.parts = true, append(list.parts, member)
	}
	return c.enclosedMembers(list, v.IsObject())
}
