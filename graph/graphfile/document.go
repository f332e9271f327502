package graphfile

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weft/weft/internal/suggest"
)

// A document reads typed values out of YAML nodes. It keeps its first error,
// with the line. After that, and for a nil node, readers give zero values and
// lists are empty, so callers need no checks.
type document struct {
	err     error
	visited int
}

func (d *document) check(n *yaml.Node, err error) {
	if d.err == nil && err != nil {
		d.err = fmt.Errorf("line %d: %w", n.Line, err)
	}
}

func (d *document) failf(n *yaml.Node, format string, args ...any) {
	d.check(n, fmt.Errorf(format, args...))
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// is reports whether n can be read as the given kind of node.
func (d *document) is(n *yaml.Node, kind yaml.Kind, want string) bool {
	if n == nil || d.err != nil {
		return false
	}
	if n.Kind != kind || isNull(n) {
		d.failf(n, "want %s, not %s", want, describe(n))
	}
	return d.err == nil
}

func describe(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "keys and values"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(n):
		return "an empty value"
	}
	return fmt.Sprintf("%.40q", n.Value)
}

// visit follows an alias, and counts the step against maxItems.
func (d *document) visit(n *yaml.Node) *yaml.Node {
	if d.visited++; d.visited > maxItems {
		d.failf(n, "aliases expand to more than %d items: keep large tensors in files", maxItems)
	}
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// items yields the items of a list.
func (d *document) items(n *yaml.Node) iter.Seq[*yaml.Node] {
	return func(yield func(*yaml.Node) bool) {
		if !d.is(n, yaml.SequenceNode, "a list such as [a, b]") {
			return
		}
		for _, item := range n.Content {
			if item = d.visit(item); d.err != nil || !yield(item) {
				return
			}
		}
	}
}

// entry is a key of a mapping and its value.
type entry struct {
	key       string
	at, value *yaml.Node
}

// maxMergeDepth stops a mapping that merges itself.
const maxMergeDepth = 32

// flatten lists the entries of a mapping in the file's order, with those that its
// merge keys (<<) bring in. A mapping's own keys win, and then the earliest merged.
// Keys are compared as fold spells them.
func (d *document) flatten(n *yaml.Node, fold func(string) string, depth int) (all []entry) {
	if !d.is(n, yaml.MappingNode, "keys and values such as {key: value}") {
		return nil
	}
	if depth > maxMergeDepth {
		d.failf(n, "merge keys (<<) nest more than %d deep: write the keys out", maxMergeDepth)
		return nil
	}
	taken := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		taken[fold(cmp.Or(pair[0].Alias, pair[0]).Value)] = true
	}
	for pair := range slices.Chunk(n.Content, 2) {
		at, value := d.visit(pair[0]), d.visit(pair[1])
		if at.ShortTag() != "!!merge" {
			all = append(all, entry{fold(d.text(at)), at, value})
			continue
		}
		sources := slices.Values([]*yaml.Node{value})
		if value.Kind == yaml.SequenceNode {
			sources = d.items(value)
		}
		for source := range sources {
			for _, e := range d.flatten(source, fold, depth+1) {
				if !taken[e.key] {
					all, taken[e.key] = append(all, e), true
				}
			}
		}
	}
	return all
}

// entries yields the keys and values of a mapping, in the file's order.
func (d *document) entries(n *yaml.Node) iter.Seq2[string, *yaml.Node] {
	return func(yield func(string, *yaml.Node) bool) {
		for _, e := range d.flatten(n, func(key string) string { return key }, 0) {
			if d.err != nil || !yield(e.key, e.value) {
				return
			}
		}
	}
}

// An object is a mapping whose keys are the format's own, in any letter case.
type object struct {
	node    *yaml.Node
	entries []entry
	fields  map[string]*yaml.Node
}

func (d *document) object(n *yaml.Node) object {
	o := object{n, d.flatten(n, strings.ToLower, 0), map[string]*yaml.Node{}}
	for _, e := range o.entries {
		if o.fields[e.key] != nil {
			d.failf(e.value, "the key %.40q is given twice: remove one", e.key)
		}
		o.fields[e.key] = e.value
	}
	return o
}

// get returns nil for a key that is absent or has no value.
func (o object) get(key string) *yaml.Node {
	if n := o.fields[key]; n != nil && !isNull(n) {
		return n
	}
	return nil
}

func (d *document) require(o object, key string) *yaml.Node {
	n := o.get(key)
	if n == nil {
		d.failf(o.node, "%q is missing: add it", key)
	}
	return n
}

// allow refuses every key of o but the given ones.
func (d *document) allow(o object, keys ...string) {
	for _, e := range o.entries {
		if d.err == nil && !slices.Contains(keys, e.key) {
			d.failf(e.at, "unknown key %.40q: %s", e.at.Value, suggest.Hint(e.at.Value, keys))
		}
	}
}

// scalar is the text of a value of at most limit bytes.
func (d *document) scalar(n *yaml.Node, want string, limit int) string {
	if !d.is(n, yaml.ScalarNode, want) {
		return ""
	}
	if len(n.Value) > limit {
		d.failf(n, "want %s, not %d bytes of text", want, len(n.Value))
		return ""
	}
	return n.Value
}

func (d *document) text(n *yaml.Node) string { return d.scalar(n, "a name", 4096) }

func convert[T any](d *document, n *yaml.Node, want string, parse func(string) (T, error)) T {
	value, err := parse(strings.ToLower(d.scalar(n, want, 64)))
	if err != nil && n != nil {
		d.failf(n, "want %s, not %s", want, describe(n))
	}
	return value
}

func (d *document) integer(n *yaml.Node) int64 {
	return convert(d, n, "a whole number", func(s string) (int64, error) {
		// Programs that hold every number as a float write 4 as 4.0.
		return strconv.ParseInt(strings.TrimSuffix(s, ".0"), 10, 64)
	})
}

func (d *document) number(n *yaml.Node) float64 {
	return convert(d, n, "a number", func(s string) (float64, error) {
		if strings.HasSuffix(s, ".inf") || s == ".nan" { // YAML's spellings
			s = strings.Replace(s, ".", "", 1)
		}
		return strconv.ParseFloat(s, 64)
	})
}

func (d *document) boolean(n *yaml.Node) bool {
	return convert(d, n, "true or false", func(s string) (bool, error) {
		if s != "true" && s != "false" {
			return false, errors.ErrUnsupported
		}
		return s == "true", nil
	})
}
