package grammar

import "fmt"

// shape is which properties an object is written with.
type shape struct {
	names    []string // in the schema's order
	required map[string]bool
	// open allows other properties. JSON Schema does so unless told not to, but
	// whoever lists properties wants no more unless they say so.
	open bool
}

func (c *compiler) shape(set ruleSet) shape {
	s := shape{required: map[string]bool{}}
	listed, invited := false, false
	add := func(name string, required bool) {
		c.spend(1 + len(name)/32)
		was, seen := s.required[name]
		if !seen {
			s.names = append(s.names, name)
		}
		s.required[name] = was || required
	}
	for _, r := range set {
		if r.properties != nil {
			listed = true
			for _, name := range r.properties.keys {
				add(name, false)
			}
		}
		invited = invited || r.additional != nil && r.additional.text != "false"
	}
	for _, r := range set {
		for _, name := range r.required {
			add(name, true)
		}
	}
	s.open = invited || !listed
	return s
}

// property returns the rules for one of an object's values.
func (c *compiler) property(set ruleSet, name string) (rules ruleSet) {
	c.spend(len(set) / 16)
	for _, r := range set {
		if r.properties != nil && r.properties.byKey[name] != nil {
			rules = c.with(rules, r.properties.byKey[name])
		} else {
			rules = c.with(rules, r.additional)
		}
	}
	return rules
}

func (c *compiler) object(set ruleSet) *Expr {
	s := c.shape(set)
	if len(s.names) > maxProperties {
		c.fail(fmt.Errorf(`an object has %d "properties", and the limit is %d`, len(s.names), maxProperties))
		return nothing
	}
	if c.err != nil {
		return nothing
	}
	// From the last property back: first is the rest of an object that is still
	// empty, and later is the rest of one that needs commas.
	first, later, mayBeEmpty := nothing, empty, true
	if s.open {
		other := c.otherProperty(set, s.names)
		later = Repeat(Sequence(comma, other), 0, Unbounded)
		first = Sequence(other, later)
	}
	for i := len(s.names) - 1; i >= 0; i-- {
		name := s.names[i]
		fromHere := Sequence(Text(`"`+escape(name)+`"`), colon, c.compile(c.property(set, name)), later)
		if s.required[name] {
			first, mayBeEmpty = fromHere, false
			later = Sequence(comma, fromHere)
		} else {
			first = Choice(fromHere, first)
			later = Choice(Sequence(comma, fromHere), later)
		}
	}
	return enclosed("{", first, "}", mayBeEmpty)
}

func (c *compiler) otherProperty(set ruleSet, names []string) *Expr {
	var rules ruleSet
	for _, r := range set {
		rules = c.with(rules, r.additional)
	}
	for _, name := range names {
		c.spend(4 * len(name))
	}
	key := anyString
	if len(names) > 0 && c.err == nil {
		key = quoted(c.speller.otherThan(names))
	}
	return Sequence(key, colon, c.compile(rules))
}

// item is an array's ith value.
func (c *compiler) item(set ruleSet, i int) *Expr {
	var rules ruleSet
	c.spend(1 + len(set)/16)
	for _, r := range set {
		if i < len(r.prefix) {
			rules = c.with(rules, r.prefix[i])
		} else {
			rules = c.with(rules, r.items)
		}
	}
	return c.compile(rules)
}

func (c *compiler) array(set ruleSet) *Expr {
	count, listed := anySpan, 0
	for _, r := range set {
		count, listed = count.and(r.count), max(listed, len(r.prefix))
	}
	if count.least > count.most {
		return nothing
	}
	rest := count.most
	if rest != Unbounded {
		rest -= listed
	}
	// From the last listed item back, items is the array from the ith item on.
	items := separated(c.item(set, listed), count.least-listed, rest)
	for i := min(listed, count.most) - 1; i >= 0; i-- {
		more := Sequence(comma, items)
		if i+1 >= count.least {
			more = Optional(more)
		}
		items = Sequence(c.item(set, i), more)
	}
	return enclosed("[", items, "]", count.least == 0)
}
