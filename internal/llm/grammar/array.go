package grammar

import (
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
)

// item returns the rules for an array's ith value.
func (c *compiler) item(set ruleSet, i int) (rules ruleSet) {
	c.spend(1 + len(set)/16)
	for _, r := range set {
		if i < len(r.prefix) {
			rules = c.with(rules, r.prefix[i])
		} else {
			rules = c.with(rules, r.items)
		}
	}
	if rules == nil && !slices.ContainsFunc(set, func(r *rule) bool { return r.contains != nil }) {
		for _, r := range set {
			rules = c.with(rules, r.unevaluatedItems)
		}
	}
	return rules
}

func (c *compiler) array(set ruleSet) *Expr {
	count, listed, unique := anySpan, 0, false
	var containing *rule
	for _, r := range set {
		count, listed, unique = count.and(r.count), max(listed, len(r.prefix)), unique || r.unique
		if r.contains != nil && r.containsCount.least > 0 {
			containing = r
			count.least = max(count.least, r.containsCount.least)
		}
	}
	if count.least > count.most || !c.spend(12+5*listed) {
		return nothing
	}
	others, opener := c.item(set, listed), openArray
	if unique {
		if texts, few := c.fewValues(others); few && listed == 0 {
			return c.subset(texts, count)
		}
		opener = openUnique
	}
	item, comma := c.element(c.ofRules(others)), c.comma()
	if containing != nil && listed == 0 && count == (span{containing.containsCount.least, Unbounded}) {
		found := Sequence(Repeat(Sequence(item, comma), 0, Unbounded), c.element(c.ofRules(c.with(others, containing.contains))))
		return c.enclosed(opener, Sequence(separated(found, comma, count.least, count.least), Repeat(Sequence(comma, item), 0, Unbounded)), closeArray, false)
	}
	return c.enclosed(opener, c.tuple(set, listed, item, count), closeArray, count.least == 0)
}

// tuple is the inside of an array whose first items are listed, and whose others are all like item.
func (c *compiler) tuple(set ruleSet, listed int, item *Expr, count span) *Expr {
	rest := count.most
	if rest != Unbounded {
		rest -= listed
	}
	// From the last listed item back, items is the array from the ith item on.
	items := separated(item, c.comma(), count.least-listed, rest)
	for i := min(listed, count.most) - 1; i >= 0; i-- {
		more := Sequence(c.comma(), items)
		if i+1 >= count.least {
			more = Optional(more)
		}
		items = Sequence(c.element(c.ofRules(c.item(set, i))), more)
	}
	if count.most == 0 {
		return nothing
	}
	return items
}

// fewValues lists the values that fit set, if they are an enum, booleans or a short run of integers.
func (c *compiler) fewValues(set ruleSet) (texts []string, few bool) {
	if texts, listed := c.literals(set); listed {
		return texts, len(texts) <= maxProperties
	}
	if set.types()&^(booleanType|nullType) == 0 {
		return c.fitting(set, []string{"true", "false", "null"}), true
	}
	const longestRun = 256
	lo, hi := -Unbounded, Unbounded
	whole := func(d decimal) int {
		d.digits, d.order = d.digits[:min(max(d.order, 0), len(d.digits))], max(d.order, 0)
		return d.sign * d.clamped()
	}
	for _, r := range set {
		for _, b := range r.lower {
			lo = max(lo, whole(b.limit))
		}
		for _, b := range r.upper {
			hi = min(hi, whole(b.limit))
		}
	}
	if set.types() != integerType || lo == Unbounded || hi == -Unbounded || int64(hi)-int64(lo) > longestRun {
		return nil, false
	}
	for n := lo; n <= hi; n++ {
		texts = append(texts, strconv.Itoa(n))
	}
	return c.fitting(set, texts), true
}

// subset is an array of some of the given values, each once.
func (c *compiler) subset(texts []string, count span) *Expr {
	list := &Expr{kind: membersKind, min: count.least, max: count.most}
	for _, text := range texts {
		if c.spend(memberSteps) {
			list.parts = append(list.parts, Sequence(c.element(c.ofLiteral(gjson.Parse(text)))))
		}
	}
	return c.enclosedMembers(list, false)
}
