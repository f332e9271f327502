package modelfile

import (
	"slices"
	"strings"
)

// Stores reports whether the name of any tensor in the files has the given part.
func (f *File) Stores(part string) bool {
	return slices.ContainsFunc(f.stored, func(name string) bool { return strings.Contains(name, part) })
}

// Drop removes a setting that the tensors show to be wrong.
func (s Settings) Drop(key string) { delete(s.values, key) }
