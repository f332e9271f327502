package grammar

import "slices"

// A rule is what one schema object asks of a value. The grammar and the check
// are both made from rules, so they read a schema alike. A nil rule asks nothing.
type rule struct {
	id      int
	types   typeSet
	limited bool // some keyword but type, enum and const applies
	shared  bool // a $ref leads here
	implied bool // the compiler made it, so its properties are not the author's list

	literals, excluded *literals

	lower, upper []bound
	multiple     *decimal

	length   span
	patterns []patternTest

	count                             span
	unique                            bool
	prefix                            []*rule
	items, contains, unevaluatedItems *rule
	containsCount                     span

	size                                    span
	names, required                         []string // names are the keys of properties, in order
	properties                              map[string]*rule
	patternProperties                       []patternProperty
	additional, keys, unevaluatedProperties *rule

	also   []*rule // $ref, allOf, and rules that stand for const and for branches
	branch *branching
}

// branching is an anyOf, a oneOf or a condition. Its rule asks nothing else.
// "not" is a condition whose then is false, and a dependency is a condition too.
type branching struct {
	keyword                    string
	choices                    []*rule
	tag                        string // the property that a discriminator names
	condition, then, otherwise *rule
}

// span bounds a length.
type span struct{ least, most int }

var anySpan = span{0, Unbounded}

func (s span) and(t span) span { return span{max(s.least, t.least), min(s.most, t.most)} }
func (s span) has(n int) bool  { return s.least <= n && n <= s.most }

type bound struct {
	limit     decimal
	exclusive bool
}

// admits takes 1 as the side of a lower bound, and -1 for an upper one.
func (b bound) admits(x decimal, side int) bool {
	order := x.compare(b.limit)
	return order == side || order == 0 && !b.exclusive
}

type patternTest struct {
	*pattern
	negated bool
	format  bool
	// yields marks a format that has a pattern beside it. Where no string fits
	// both, as with a local time in a date-time, the pattern says what was meant.
	yields bool
}

type patternProperty struct {
	*pattern
	rule *rule
}

func (r *rule) asksAnything() bool {
	return r.limited || r.types != allTypes || r.literals != nil || r.branch != nil
}

func (r *rule) isFalse() bool { return r != nil && r.types == 0 }

func (c *compiler) newRule(types typeSet) *rule {
	c.spend(ruleSteps)
	c.ruleCount++
	return &rule{id: c.ruleCount, types: types, length: anySpan, count: anySpan, size: anySpan, containsCount: span{1, Unbounded}}
}

// ofTypes is the one rule that asks only for a type.
func (c *compiler) ofTypes(types typeSet) *rule {
	if c.typeRules[types] == nil {
		c.typeRules[types] = c.newRule(types)
	}
	return c.typeRules[types]
}

// imply makes a rule that the schema does not spell out.
func (c *compiler) imply(types typeSet, fill func(*rule)) *rule {
	r := c.newRule(types)
	r.limited, r.implied = true, true
	fill(r)
	return r
}

func (c *compiler) requiring(names ...string) *rule {
	return c.imply(objectType, func(r *rule) { r.required = names })
}

func (c *compiler) branchRule(b branching) *rule {
	r := c.newRule(allTypes)
	r.branch = &b
	return r
}

// A ruleSet is rules that all apply to one value.
type ruleSet []*rule

// with returns set, more rules, and the rules that those bring.
func (c *compiler) with(set ruleSet, more ...*rule) ruleSet {
	set = slices.Clip(set)
	for queue := slices.Clip(more); len(queue) > 0 && c.spend(len(set)/16); queue = queue[1:] {
		if r := queue[0]; r != nil && c.spend(1+len(r.also)/8) && !slices.Contains(set, r) {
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
