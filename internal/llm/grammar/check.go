package grammar

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// Limits on checking one value.
const (
	maxCheckSteps   = 20_000_000
	maxBacktracking = 2 * time.Second
)

// Check says why text is not valid by the whole schema, if it is not.
func (s *Schema) Check(text string) error {
	if !gjson.Valid(text) || !utf8.ValidString(text) {
		return errors.New("it is not valid JSON")
	}
	root, k := gjson.Parse(text), newChecker()
	if s.arguments {
		if twice := repeatedKey(root); twice.Exists() {
			return fmt.Errorf("%.200s is given twice", pathTo(root, twice.Index))
		}
	}
	switch f := k.check(s.root, root); {
	case k.gaveUp:
		return errors.New("checking it takes too long, because of the schema's patterns or its anyOf lists")
	case f != fault{}:
		return fmt.Errorf("the value at %.200s does not fit %q", pathTo(root, f.index), f.keyword)
	}
	return nil
}

// repeatedKey returns the second value of a key that an object within v has twice.
func repeatedKey(v value) value {
	if v.Type != gjson.JSON {
		return value{}
	}
	seen := map[string]bool{}
	for key, item := range v.ForEach {
		if seen[key.Str] {
			return item
		}
		seen[key.Str] = key.Type == gjson.String
		if twice := repeatedKey(item); twice.Exists() {
			return twice
		}
	}
	return value{}
}

// A fault is a keyword that the value with some Index does not fit. The zero fault is none.
type fault struct {
	keyword string
	index   int
}

func faultUnless(holds bool, keyword string, v value) fault {
	if holds {
		return fault{}
	}
	return fault{keyword, v.Index}
}

// checker validates values by rules. Unlike a general validator it bounds its
// work, takes keywords of several drafts in one schema, and can load nothing.
type checker struct {
	steps        int
	backtracking time.Duration
	gaveUp       bool
	known        map[visit]fault // for shared rules, which a value may reach by many ways
	matchers     map[*pattern]func(string) bool
}

type visit struct {
	rule  *rule
	index int
}

func newChecker() *checker {
	return &checker{known: map[visit]fault{}, matchers: map[*pattern]func(string) bool{}}
}

func (k *checker) spend(steps int) bool {
	k.steps += steps
	k.gaveUp = k.gaveUp || k.steps > maxCheckSteps
	return !k.gaveUp
}

func (k *checker) fits(r *rule, v value) bool { return k.check(r, v) == fault{} }

func (k *checker) check(r *rule, v value) fault {
	if r == nil || !k.spend(1+len(v.Raw)/128) {
		return fault{}
	}
	if !r.shared || len(r.also) == 0 && v.Type != gjson.JSON {
		return k.apply(r, v)
	}
	f, seen := k.known[visit{r, v.Index}]
	if !seen {
		const stepsToKeep = 64
		k.spend(stepsToKeep)
		k.known[visit{r, v.Index}] = fault{} // entered first, for a schema that refers to itself
		f = k.apply(r, v)
		k.known[visit{r, v.Index}] = f
	}
	return f
}

func (k *checker) apply(r *rule, v value) (f fault) {
	t := typeOf(v)
	if v.Type == gjson.JSON && (r.literals != nil || r.excluded != nil || r.unique) {
		k.spend(len(v.Raw)) // for identities
	}
	switch {
	case r.types&t == 0:
		return fault{"type", v.Index}
	case r.literals != nil && !r.literals.has(v):
		return fault{"enum", v.Index}
	case r.excluded.has(v):
		return fault{"not", v.Index}
	case r.branch != nil:
		return k.branch(r.branch, v)
	case !r.limited:
	case t&numberTypes != 0:
		f = checkNumber(r, v)
	case t == stringType:
		f = k.string(r, v)
	case t == arrayType:
		f = cmp.Or(k.array(r, v), k.unevaluated(r, r.unevaluatedItems, v))
	case t == objectType:
		f = cmp.Or(k.object(r, v), k.unevaluated(r, r.unevaluatedProperties, v))
	}
	for i := 0; f == (fault{}) && i < len(r.also); i++ {
		f = k.check(r.also[i], v)
	}
	return f
}

func (k *checker) branch(b *branching, v value) fault {
	switch {
	case b.condition == nil:
	case !k.fits(b.condition, v):
		return k.check(b.otherwise, v)
	case b.then.isFalse():
		return fault{b.keyword, v.Index}
	default:
		return k.check(b.then, v)
	}
	fitting := 0
	for _, choice := range b.choices {
		if k.fits(choice, v) {
			if fitting++; b.keyword != "oneOf" {
				break
			}
		}
	}
	return faultUnless(fitting == 1, b.keyword, v)
}

func checkNumber(r *rule, v value) fault {
	x := parseDecimal(v.Raw)
	return cmp.Or(
		faultUnless(!slices.ContainsFunc(r.lower, func(b bound) bool { return !b.admits(x, 1) }), "minimum", v),
		faultUnless(!slices.ContainsFunc(r.upper, func(b bound) bool { return !b.admits(x, -1) }), "maximum", v),
		faultUnless(r.multiple == nil || x.isMultipleOf(*r.multiple), "multipleOf", v),
	)
}

// check takes the end of the keywords' names, such as Length for minLength and maxLength.
func (s span) check(n int, of string, v value) fault {
	switch {
	case s.has(n):
		return fault{}
	case n < s.least:
		return fault{"min" + of, v.Index}
	}
	return fault{"max" + of, v.Index}
}

func (k *checker) string(r *rule, v value) fault {
	for _, test := range r.patterns {
		switch {
		case test.yields || k.matches(test.pattern, v.Str) != test.negated:
		case test.format:
			return fault{"format", v.Index}
		default:
			return fault{"pattern", v.Index}
		}
	}
	return r.length.check(utf8.RuneCountInString(v.Str), "Length", v)
}

func (k *checker) matches(p *pattern, text string) bool {
	if k.matchers[p] == nil && k.spend(8*(p.size+len(p.source))) {
		const maxKept = 32
		if len(k.matchers) == maxKept {
			clear(k.matchers)
		}
		k.matchers[p] = k.newMatcher(p)
	}
	return k.spend(1+int(min(int64(len(text))*int64(p.size)/256, maxCheckSteps))) && k.matchers[p](text)
}

func (k *checker) newMatcher(p *pattern) func(string) bool {
	if p.size > 0 {
		if re, err := regexp.Compile(p.source); err == nil {
			return re.MatchString
		}
	}
	re, err := p.backtracker()
	if err != nil {
		k.gaveUp = true
	}
	return func(text string) bool {
		start := time.Now()
		re.MatchTimeout = maxBacktracking
		found, err := re.MatchString(text)
		k.backtracking += time.Since(start)
		k.gaveUp = k.gaveUp || err != nil || k.backtracking > maxBacktracking
		return found
	}
}

func (k *checker) array(r *rule, v value) fault {
	count, contained, seen := 0, 0, map[string]bool{}
	for _, item := range v.ForEach {
		own := r.items
		if count < len(r.prefix) {
			own = r.prefix[count]
		}
		if f := k.check(own, item); f != (fault{}) || !k.spend(1) {
			return f
		}
		if count++; r.contains != nil && k.fits(r.contains, item) {
			contained++
		}
		if r.unique {
			if seen[identity(item)] = true; len(seen) < count {
				return fault{"uniqueItems", v.Index}
			}
		}
	}
	return cmp.Or(r.count.check(count, "Items", v), faultUnless(r.contains == nil || r.containsCount.has(contained), "contains", v))
}

// propertyRules are those of r's that apply to the value of a property.
func (k *checker) propertyRules(r *rule, name string) (rules []*rule) {
	if own := r.properties[name]; own != nil {
		rules = append(rules, own)
	}
	for _, p := range r.patternProperties {
		if k.matches(p.pattern, name) {
			rules = append(rules, p.rule)
		}
	}
	if rules == nil && r.additional != nil {
		rules = append(rules, r.additional)
	}
	return rules
}

func (k *checker) object(r *rule, v value) fault {
	seen := map[string]bool{}
	for key, item := range v.ForEach {
		if seen[key.Str] = true; !k.spend(1) || !k.fits(r.keys, key) {
			return fault{"propertyNames", item.Index}
		}
		for _, own := range k.propertyRules(r, key.Str) {
			if f := k.check(own, item); f != (fault{}) {
				return f
			}
		}
	}
	k.spend(len(r.required) / 4)
	return cmp.Or(
		faultUnless(!slices.ContainsFunc(r.required, func(name string) bool { return !seen[name] }), "required", v),
		r.size.check(len(seen), "Properties", v),
	)
}

// unevaluated applies rest to the parts of v that no keyword of r, or of a schema that r brings and v fits, has looked at.
func (k *checker) unevaluated(r, rest *rule, v value) fault {
	if rest == nil {
		return fault{}
	}
	applied := map[*rule]bool{}
	k.inPlace(r, v, applied)
	for key, item := range v.ForEach {
		evaluated := false
		for other := range applied {
			evaluated = evaluated || !k.spend(1) || k.evaluates(other, other != r, key, item)
		}
		if !evaluated {
			if f := k.check(rest, item); f != (fault{}) {
				return f
			}
		}
	}
	return fault{}
}

func (k *checker) evaluates(r *rule, inner bool, key, item value) bool {
	if key.Type == gjson.String {
		return inner && r.unevaluatedProperties != nil || k.propertyRules(r, key.Str) != nil
	}
	return inner && r.unevaluatedItems != nil || r.items != nil || int(key.Num) < len(r.prefix) || r.contains != nil && k.fits(r.contains, item)
}

// inPlace collects r and the rules that it applies to v itself.
func (k *checker) inPlace(r *rule, v value, applied map[*rule]bool) {
	if r == nil || applied[r] || !k.spend(1) {
		return
	}
	applied[r] = true
	others := r.also
	switch b := r.branch; {
	case b == nil:
	case b.condition == nil:
		others = slices.DeleteFunc(slices.Clone(b.choices), func(choice *rule) bool { return !k.fits(choice, v) })
	case k.fits(b.condition, v):
		others = []*rule{b.condition, b.then}
	default:
		others = []*rule{b.otherwise}
	}
	for _, other := range others {
		k.inPlace(other, v, applied)
	}
}
