package grammar

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/tidwall/gjson"
)

// shape is which properties an object is written with.
type shape struct {
	names    []string // in the schema's order
	required map[string]bool
	size     span
	keys     ruleSet // from propertyNames
	patterns []*pattern
	listed   bool // the schema lists properties, or patterns of them
	// open allows other properties. JSON Schema does so unless told not to, but
	// whoever lists properties wants no more unless they say so.
	open bool
}

func (c *compiler) addName(s *shape, name string, required bool) {
	was, seen := s.required[name]
	if !c.spend(1 + len(name)/32) {
		return
	}
	if !seen {
		s.names = append(s.names, name)
	}
	s.required[name] = was || required
}

func (c *compiler) shape(set ruleSet) shape {
	s := shape{required: map[string]bool{}, size: anySpan}
	invites := func(r *rule) bool { return r != nil && !r.isFalse() }
	for _, r := range set {
		for _, name := range r.names {
			c.addName(&s, name, false)
		}
		for _, p := range r.patternProperties {
			if c.spend(1+len(s.patterns)/16) && !slices.Contains(s.patterns, p.pattern) {
				s.patterns = append(s.patterns, p.pattern)
			}
		}
		// An empty list says nothing, except that a tool has no parameters.
		lists := r.names != nil || r.properties != nil && c.Arguments && r == c.rules[c.root.Index]
		s.listed = s.listed || lists && !r.implied || r.patternProperties != nil
		s.open = s.open || invites(r.additional) || invites(r.unevaluatedProperties)
		s.size, s.keys = s.size.and(r.size), c.with(s.keys, r.keys)
	}
	for _, r := range set {
		for _, name := range r.required {
			c.addName(&s, name, true)
		}
	}
	s.open = s.open || !s.listed || s.patterns == nil && s.size.least > len(s.names)
	return s
}

// valueRules returns the rules for the value of a property, which has a listed
// name or else nil, and matches the patterns that the function says it does.
func (c *compiler) valueRules(set ruleSet, name *string, matches func(*pattern) bool) (rules ruleSet) {
	c.spend(len(set) / 16)
	evaluated := false
	for _, r := range set {
		var own []*rule
		if name != nil && r.properties[*name] != nil {
			own = append(own, r.properties[*name])
		}
		for _, p := range r.patternProperties {
			if c.spend(1) && matches(p.pattern) {
				own = append(own, p.rule)
			}
		}
		if own == nil && r.additional != nil {
			own = append(own, r.additional)
		}
		rules, evaluated = c.with(rules, own...), evaluated || own != nil && !r.implied
	}
	for _, r := range set {
		if !evaluated {
			rules = c.with(rules, r.unevaluatedProperties)
		}
	}
	return rules
}

func (c *compiler) property(set ruleSet, name string) ruleSet {
	return c.valueRules(set, &name, func(p *pattern) bool {
		return c.ask(func(k *checker) bool { return k.matches(p, name) })
	})
}

func (c *compiler) object(set ruleSet) *Expr {
	s := c.shape(set)
	list := &Expr{kind: membersKind, ordered: !c.Arguments, min: s.size.least, max: s.size.most}
	keys, keysListed := c.literals(c.with(s.keys, c.ofTypes(stringType)))
	if keysListed = keysListed && s.open && len(s.names)+len(keys) <= maxProperties; keysListed {
		list.ordered = list.ordered && s.listed // an enum gives no order
		for _, key := range keys {
			c.addName(&s, gjson.Parse(key).Str, false)
		}
	}
	if len(s.names) > maxProperties {
		c.fail(fmt.Errorf(`an object has %d "properties", and the limit is %d`, len(s.names), maxProperties))
	}
	if !c.spend(8 + memberSteps*len(s.names)) {
		return nothing
	}
	for _, name := range s.names {
		value := func(typeSet) *Expr { return nothing }
		if len(s.keys) == 0 || c.fits(s.keys, stringValue(name)) {
			value = c.ofRules(c.property(set, name))
		}
		member := c.namedMember(name, value)
		member.required, list.parts = s.required[name], append(list.parts, member)
	}
	if !keysListed {
		list.parts = append(list.parts, c.otherProperties(set, s)...)
	}
	return c.enclosedMembers(list, true)
}

// otherProperties has a member for each choice of which patterns a name matches.
// Of more than a few patterns, a name matches one at most.
func (c *compiler) otherProperties(set ruleSet, s shape) (members []*Expr) {
	const fewPatterns = 3
	var choices [][]*pattern
	if s.open {
		choices = append(choices, nil)
	}
	for i := range s.patterns {
		choices = append(choices, s.patterns[i:i+1])
	}
	for mask := uint(1); len(s.patterns) <= fewPatterns && mask < 1<<len(s.patterns); mask++ {
		if bits.OnesCount(mask) > 1 {
			choices = append(choices, slices.DeleteFunc(slices.Clone(s.patterns), func(p *pattern) bool {
				return mask>>slices.Index(s.patterns, p)&1 == 0
			}))
		}
	}
	for _, matched := range choices {
		rules := c.valueRules(set, nil, func(p *pattern) bool { return slices.Contains(matched, p) })
		if rules.types() == 0 || !c.spend(len(s.names)+len(s.patterns)) {
			continue
		}
		member := c.member(c.key(c.with(s.keys, c.otherName(s, matched))), c.ofRules(rules))
		member.repeatable, members = true, append(members, member)
	}
	return members
}

func (c *compiler) otherName(s shape, matched []*pattern) *rule {
	if s.names == nil && s.patterns == nil {
		return c.ofTypes(stringType)
	}
	return c.imply(stringType, func(r *rule) {
		r.excluded = newLiterals()
		for _, name := range s.names {
			r.excluded.add(stringValue(name))
		}
		for _, p := range s.patterns {
			r.patterns = append(r.patterns, patternTest{pattern: p, negated: !slices.Contains(matched, p)})
		}
	})
}
