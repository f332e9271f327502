package grammar

import (
	"maps"
	"slices"

	"github.com/tidwall/gjson"
)

// Types says which types a value may have.
type Types struct{ Null, Boolean, Integer, Fraction, String, Array, Object bool }

// Step leads into an object by Key, or into a list by Index if that is not negative.
type Step struct {
	Key   string
	Index int
}

// TypesAt returns the types that the schema may allow at the end of a path. They
// tell what a text means in a notation that does not quote its strings.
func (s *Schema) TypesAt(path []Step) Types {
	types, _ := typeFinder{}.find(s.root, path)
	has := func(t typeSet) bool { return types&t != 0 }
	return Types{has(nullType), has(booleanType), has(integerType), has(fractionType), has(stringType), has(arrayType), has(objectType)}
}

// OddKeys lists the schema's properties whose names have one of KeyEnds, the longest first.
func (s *Schema) OddKeys() []string { return s.oddKeys }

func longestFirst(names map[string]bool) []string {
	sorted := slices.Sorted(maps.Keys(names))
	slices.SortStableFunc(sorted, func(a, b string) int { return len(b) - len(a) })
	return sorted
}

// typeFinder remembers what it has found, since rules may lead to each other in many ways.
type typeFinder map[visit]foundTypes

type foundTypes struct {
	types typeSet
	named bool
}

// find also reports whether r speaks of the path at all.
func (f typeFinder) find(r *rule, path []Step) (types typeSet, named bool) {
	if r == nil {
		return allTypes, false
	}
	if found, ok := f[visit{r, len(path)}]; ok {
		return found.types, found.named
	}
	f[visit{r, len(path)}] = foundTypes{types: allTypes}
	types, named = f.own(r, path)
	for _, also := range r.also {
		t, n := f.find(also, path)
		types, named = types&t, named || n
	}
	if r.branch != nil {
		if t, n := f.either(r.branch, path); n {
			types, named = types&t, true
		}
	}
	f[visit{r, len(path)}] = foundTypes{types, named}
	return types, named
}

// either passes over the choices that do not speak of the path, since a model writes only listed properties.
func (f typeFinder) either(b *branching, path []Step) (types typeSet, named bool) {
	choices := b.choices
	if choices == nil {
		if choices = []*rule{b.then, b.otherwise}; len(path) == 0 && slices.Contains(choices, nil) {
			return allTypes, false
		}
	}
	for _, choice := range choices {
		if t, n := f.find(choice, path); n {
			types, named = types|t, true
		}
	}
	return types, named
}

func (f typeFinder) own(r *rule, path []Step) (types typeSet, named bool) {
	if r.literals != nil {
		for _, text := range r.literals.texts {
			if v := follow(gjson.Parse(text), path); v.Exists() {
				types |= typeOf(v)
			}
		}
		return types, types != 0
	}
	if len(path) == 0 {
		return r.types, true
	}
	inner := r.items
	switch step := path[0]; {
	case step.Index < 0:
		inner = r.propertyRule(step.Key)
	case step.Index < len(r.prefix):
		inner = r.prefix[step.Index]
	}
	if inner.isFalse() {
		return allTypes, false
	}
	return f.find(inner, path[1:])
}

func (r *rule) propertyRule(name string) *rule {
	if own := r.properties[name]; own != nil {
		return own
	}
	k := newChecker()
	for _, p := range r.patternProperties {
		if k.matches(p.pattern, name) {
			return p.rule
		}
	}
	return r.additional
}

func follow(v value, path []Step) value {
	for _, step := range path {
		switch {
		case step.Index < 0:
			v = v.Map()[step.Key]
		case v.IsArray() && step.Index < len(v.Array()):
			v = v.Array()[step.Index]
		default:
			return value{}
		}
	}
	return v
}
