package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// vec is a vector, numbered from 1. It prints as a mark that render replaces by
// the number of a register.
type vec int

func (v vec) String() string { return fmt.Sprintf("{%d}", int(v)) }

func (f *function) vec() vec {
	f.vectors++
	return vec(f.vectors)
}

var vecMark = regexp.MustCompile(`\{\d+\}`)

func parseMark(mark string) vec {
	n, _ := strconv.Atoi(mark[1 : len(mark)-1]) // vecMark lets only digits through
	return vec(n)
}

// instruction is a line of Go assembly. If it has an opcode, Go's assembler lacks
// it, and text is in Arm's syntax, with the registers in the order d, n, m.
type instruction struct {
	text   string
	opcode uint32
}

func (in instruction) vectors() (all []vec) {
	for _, mark := range vecMark.FindAllString(in.text, -1) {
		all = append(all, parseMark(mark))
	}
	return all
}

func (in instruction) render(registers []int) string {
	text := vecMark.ReplaceAllStringFunc(in.text, func(mark string) string { return strconv.Itoa(registers[parseMark(mark)]) })
	switch {
	case strings.HasSuffix(text, ":"):
		return "\n" + text + "\n"
	case in.opcode == 0:
		return "\t" + text + "\n"
	}
	word := in.opcode
	for i, v := range in.vectors() {
		word |= uint32(registers[v]) << []int{0, 5, 16}[i]
	}
	return fmt.Sprintf("\tWORD $0x%08x // %s\n", word, text)
}

// life is the first and the last instruction that need a vector.
type life struct{ first, last int }

func (f *function) lives(code []instruction) []life {
	lives, labels := slices.Repeat([]life{{-1, -1}}, f.vectors+1), map[string]int{}
	for at, in := range code {
		for _, v := range in.vectors() {
			if lives[v].last = at; lives[v].first < 0 {
				lives[v].first = at
			}
		}
		if label, isLabel := strings.CutSuffix(in.text, ":"); isLabel {
			labels[label] = at
		}
		// A branch back closes a loop. What came into it must last all the way round.
		if top, isLoop := labels[in.text[strings.LastIndex(in.text, " ")+1:]]; isLoop {
			for v, l := range lives {
				if l.first < top && l.last > top {
					lives[v].last = at
				}
			}
		}
	}
	return lives
}

// render gives each vector a register for its life, if there are enough.
func (f *function) render() (text string, fits bool) {
	code := slices.Concat(f.prologue, f.body)
	lives, registers := f.lives(code), make([]int, f.vectors+1)
	var freeFrom [32]int
	var out strings.Builder
	for at, in := range code {
		for _, v := range in.vectors() {
			if lives[v].first != at {
				continue
			}
			r := len(freeFrom) - 1
			if f.low[v] {
				r = 15
			}
			for r >= 0 && freeFrom[r] > at {
				r--
			}
			if r < 0 {
				return "", false
			}
			// A result may take the register of a source that ends here.
			registers[v], freeFrom[r] = r, max(lives[v].last, at+1)
		}
		out.WriteString(in.render(registers))
	}
	return out.String(), true
}
