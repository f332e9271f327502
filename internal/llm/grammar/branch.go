package grammar

import (
	"slices"

	"github.com/tidwall/gjson"
)

// maxOneOf is the longest oneOf whose schemas are kept apart by the grammar, which compares each pair.
const maxOneOf = 16

// maxReadings bounds the branches that conditions add, since each is followed beside the others.
const maxReadings = 32

func (c *compiler) fork(b *branching, rest ruleSet) (parts []*Expr) {
	sets := slices.DeleteFunc(c.branches(b, rest), func(set ruleSet) bool { return set.types() == 0 })
	outer := c.readings
	readings := min(outer*len(sets), maxReadings+1)
	if len(sets) > 1 && readings > maxReadings && b.keyword != "anyOf" && b.keyword != "oneOf" {
		return []*Expr{c.compile(rest)}
	}
	c.readings = readings
	for _, set := range sets {
		parts = append(parts, c.compile(set))
	}
	c.readings = outer
	return parts
}

// branches returns the ways to fit both b and rest.
func (c *compiler) branches(b *branching, rest ruleSet) (sets []ruleSet) {
	switch {
	case b.condition == nil:
	case c.loose:
		return []ruleSet{rest}
	default:
		return []ruleSet{c.with(rest, b.condition, b.then), c.with(rest, c.negate(b.condition), b.otherwise)}
	}
	for _, choice := range b.choices {
		set := c.with(rest, choice)
		// A reader picks the schema by the tag, so it must be there even if it has a default.
		if b.tag != "" && slices.ContainsFunc(set, func(r *rule) bool { return r.properties[b.tag] != nil }) {
			set = c.with(set, c.imply(allTypes, func(r *rule) { r.required = []string{b.tag} }))
		}
		if sets = append(sets, set); c.err != nil {
			return nil
		}
	}
	if b.keyword != "oneOf" || b.tag != "" || c.loose || len(sets) > maxOneOf {
		return sets
	}
	apart := slices.Clone(sets)
	for i := range sets {
		for j, other := range b.choices {
			if i != j && !c.excludes(sets[i], sets[j], 0) {
				apart[i] = c.with(apart[i], c.negate(other))
			}
		}
	}
	return apart
}

// excludes reports whether no value can fit both a and b. It may miss that.
func (c *compiler) excludes(a, b ruleSet, depth int) bool {
	shared := a.types() & b.types()
	if shared == 0 {
		return true
	}
	if texts, listed := c.literals(slices.Concat(a, b)); listed {
		return len(texts) == 0
	}
	if shared != objectType || depth == 3 || !c.spend(1) {
		return false
	}
	for _, r := range slices.Concat(a, b) {
		for _, name := range r.required {
			if c.err != nil || c.excludes(c.property(a, name), c.property(b, name), depth+1) {
				return true
			}
		}
	}
	return false
}

// negate returns a rule that every value fits which does not fit r. Where a
// keyword has no plain opposite, more values fit it, and the check has the last word.
func (c *compiler) negate(r *rule) *rule {
	if opposite := c.negations[r]; opposite != nil {
		return opposite
	}
	c.negations[r] = c.ofTypes(allTypes) // entered first, for a schema that refers to itself
	var ways []*rule
	if r.branch != nil {
		ways = c.breakBranch(r.branch)
	} else {
		ways = slices.Concat(c.breakScalar(r), c.breakContainer(r))
		for _, other := range r.also {
			ways = append(ways, c.negate(other))
		}
	}
	if !slices.Contains(ways, c.ofTypes(allTypes)) {
		c.negations[r] = c.branchRule(branching{keyword: "not", choices: ways})
	}
	return c.negations[r]
}

func (c *compiler) allOf(rules ...*rule) *rule {
	return c.imply(allTypes, func(r *rule) { r.limited, r.also = false, rules })
}

func (c *compiler) breakBranch(b *branching) (ways []*rule) {
	if b.keyword == "oneOf" {
		return []*rule{c.ofTypes(allTypes)}
	}
	if b.condition == nil {
		var opposites []*rule
		for _, choice := range b.choices {
			opposites = append(opposites, c.negate(choice))
		}
		return []*rule{c.allOf(opposites...)}
	}
	if b.then != nil {
		ways = append(ways, c.allOf(b.condition, c.negate(b.then)))
	}
	if b.otherwise != nil {
		ways = append(ways, c.allOf(c.negate(b.condition), c.negate(b.otherwise)))
	}
	return ways
}

// outside is the lengths that are not in s.
func (s span) outside() (spans []span) {
	if s.least > 0 {
		spans = append(spans, span{0, s.least - 1})
	}
	if s.most != Unbounded {
		spans = append(spans, span{s.most + 1, Unbounded})
	}
	return spans
}

func (c *compiler) breakScalar(r *rule) (ways []*rule) {
	add := func(types typeSet, fill func(*rule)) { ways = append(ways, c.imply(types, fill)) }
	if r.types != allTypes {
		ways = append(ways, c.ofTypes(allTypes&^r.types))
	}
	if r.literals != nil {
		add(allTypes, func(w *rule) { w.excluded = r.literals })
	}
	for _, b := range r.lower {
		add(numberTypes, func(w *rule) { w.upper = []bound{{b.limit, !b.exclusive}} })
	}
	for _, b := range r.upper {
		add(numberTypes, func(w *rule) { w.lower = []bound{{b.limit, !b.exclusive}} })
	}
	if r.multiple != nil {
		ways = append(ways, c.ofTypes(numberTypes))
	}
	for _, length := range r.length.outside() {
		add(stringType, func(w *rule) { w.length = length })
	}
	for _, test := range r.patterns {
		if !test.yields {
			add(stringType, func(w *rule) { w.patterns = []patternTest{{pattern: test.pattern, negated: true}} })
		}
	}
	return ways
}

func (c *compiler) breakContainer(r *rule) (ways []*rule) {
	add := func(types typeSet, fill func(*rule)) {
		if c.err == nil {
			ways = append(ways, c.imply(types, fill))
		}
	}
	for _, count := range r.count.outside() {
		add(arrayType, func(w *rule) { w.count = count })
	}
	if r.unique || r.prefix != nil || r.items != nil || r.contains != nil || r.unevaluatedItems != nil {
		ways = append(ways, c.ofTypes(arrayType))
	}
	if r.patternProperties != nil || r.additional != nil || r.keys != nil || r.unevaluatedProperties != nil {
		return append(ways, c.ofTypes(objectType))
	}
	for _, size := range r.size.outside() {
		add(objectType, func(w *rule) { w.size = size })
	}
	for _, name := range r.required {
		add(objectType, func(w *rule) { w.names, w.properties = []string{name}, map[string]*rule{name: c.ofTypes(0)} })
	}
	for _, name := range r.names {
		add(objectType, func(w *rule) {
			w.required, w.properties = []string{name}, map[string]*rule{name: c.negate(r.properties[name])}
		})
	}
	c.spend(3 * len(ways)) // for their maps
	return ways
}

// excludedStrings are those that set rules out one by one.
func (set ruleSet) excludedStrings() (texts []string) {
	for _, r := range set {
		if r.excluded == nil {
			continue
		}
		for _, text := range r.excluded.texts {
			if v := gjson.Parse(text); v.Type == gjson.String {
				texts = append(texts, v.Str)
			}
		}
	}
	return texts
}
