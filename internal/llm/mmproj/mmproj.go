// Package mmproj tells by names alone which mmproj file, llama.cpp's form of an image
// encoder, goes with a GGUF model. The hub and the loader must choose alike.
package mmproj

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
)

// noise matches the parts of a file's name that do not say which model it is.
var noise = regexp.MustCompile(`-\d+-of-\d+|\.gguf$|mmproj|model|\b(ud|i1)\b|(\b|_)([it]?q\d(_[a-z0-9]{1,3})*|(mx|nv)fp4(_moe)?|bf16|fp?16|fp?32)\b`)

func words(name string) []string {
	return strings.FieldsFunc(noise.ReplaceAllString(strings.ToLower(path.Base(name)), " "), func(r rune) bool { return strings.ContainsRune("-_. ", r) })
}

// Is reports whether a name is that of an mmproj file.
func Is(name string) bool {
	name = strings.ToLower(path.Base(name))
	return strings.Contains(name, "mmproj") && path.Ext(name) == ".gguf"
}

// types are in the order of preference. An encoder is small, and suffers from few bits.
var types = []*regexp.Regexp{
	regexp.MustCompile(`(?i)[^b]fp?16`), regexp.MustCompile(`(?i)bf16`), regexp.MustCompile(`(?i)fp?32`), regexp.MustCompile(`(?i)q8_0`), regexp.MustCompile(``),
}

func rank(name string) int {
	return slices.IndexFunc(types, func(t *regexp.Regexp) bool { return t.MatchString(path.Base(name)) })
}

// Choose returns the mmproj file for a model among the files beside it, or "". That is
// one whose name has only words of the model's. One that names no model, as mmproj-F16.gguf
// does, counts only if no other model is there, since it could be that one's.
func Choose(model string, beside []string) string {
	own := words(model)
	within := func(part, whole []string) bool {
		return !slices.ContainsFunc(part, func(word string) bool { return !slices.Contains(whole, word) })
	}
	shared := slices.ContainsFunc(beside, func(name string) bool {
		other := words(name)
		isModel := strings.EqualFold(path.Ext(name), ".gguf") && !Is(name) && !slices.Contains(other, "imatrix")
		return isModel && !within(other, own) && !within(own, other)
	})
	found := slices.DeleteFunc(slices.Clone(beside), func(name string) bool {
		return !Is(name) || !within(words(name), own) || shared && len(words(name)) == 0
	})
	if len(found) == 0 {
		return ""
	}
	return slices.MinFunc(found, func(a, b string) int {
		return cmp.Or(len(words(b))-len(words(a)), rank(a)-rank(b), strings.Compare(a, b))
	})
}
