package grammar

import (
	"slices"
	"strings"
)

// marks are what a state knows of its place in a JSON value.
type marks uint8

const (
	atValue     marks = 1 << iota // a schema's value begins here
	inUnique                      // an array has just opened, whose items differ by some reading
	inRepeating                   // an array has just opened, whose items may repeat by some reading
)

func mark(m marks) *Expr { return &Expr{kind: sequenceKind, marks: m} }

var valueMark, uniqueMark, repeatingMark = mark(atValue), mark(inUnique), mark(inRepeating)

// distinct follows the JSON in a text, and remembers what no automaton can: the
// keys of each open object, and the strings and numbers of each open array of
// unique items. It compares spellings, and leaves the rest to the check.
type distinct struct {
	levels            []level
	item              []byte // the key or item being written, if it is to be remembered
	inString, escaped bool
}

type level struct {
	isObject bool
	recorded bool // the next string or number goes into seen
	seen     []string
}

// add takes a byte, and the marks of the states before and after it.
func (d *distinct) add(b byte, before, after marks) {
	if before&atValue != 0 {
		*d = distinct{}
	} else if len(d.levels) == 0 {
		return
	}
	switch {
	case d.inString:
		d.inString, d.escaped = d.escaped || b != '"', !d.escaped && b == '\\'
		if d.extend(b); !d.inString {
			d.record()
		}
	case b == '"' || strings.IndexByte(digits+"-", b) >= 0 || len(d.item) > 0 && strings.IndexByte(".eE+", b) >= 0:
		d.inString = b == '"'
		d.extend(b)
	default:
		d.record()
		d.punctuate(b, after)
	}
}

func (d *distinct) extend(b byte) {
	if n := len(d.levels); n > 0 && d.levels[n-1].recorded {
		d.item = append(d.item, b)
	}
}

func (d *distinct) record() {
	if len(d.item) > 0 {
		top := &d.levels[len(d.levels)-1]
		top.seen, d.item = append(top.seen, string(d.item)), d.item[:0]
	}
}

func (d *distinct) punctuate(b byte, after marks) {
	switch top := len(d.levels) - 1; {
	case b == '{' || b == '[':
		d.levels = append(d.levels, level{isObject: b == '{', recorded: b == '{' || after == inUnique})
	case top < 0:
	case b == '}' || b == ']':
		d.levels = d.levels[:top]
	case d.levels[top].isObject && (b == ':' || b == ','):
		d.levels[top].recorded = b == ','
	}
}

// narrow returns mask without the tokens that would finish a repeat, unless no other is left.
func (d *distinct) narrow(v *Vocabulary, mask []uint32) []uint32 {
	if len(d.item) == 0 || mask == nil {
		return mask
	}
	var narrowed []uint32
	forbid := func(id int32) {
		if mask[id>>5]>>(id&31)&1 != 0 {
			if narrowed == nil {
				narrowed = slices.Clone(mask)
			}
			narrowed[id>>5] &^= 1 << (id & 31)
		}
	}
	for _, earlier := range d.levels[len(d.levels)-1].seen {
		if len(earlier) < len(d.item) || earlier[:len(d.item)] != string(d.item) {
			continue
		}
		rest := earlier[len(d.item):]
		if d.inString {
			v.startingWith(rest, forbid)
			continue
		}
		for _, end := range ",] \n" {
			v.startingWith(rest+string(end), forbid)
		}
	}
	if isEmpty(narrowed) {
		return mask
	}
	return narrowed
}
