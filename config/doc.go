// Package config fills typed structs from flags, WEFT_* variables and a config
// file, which take precedence in that order.
//
// A setting is one struct field:
//
//	Threads int `flag:"threads" default:"4" help:"threads that compute"`
//
// That field is the flag --threads, the variable WEFT_THREADS and the key
// threads. [Bind] declares the flags, and [Load], called once they are parsed,
// fills in the rest. The tags are:
//
//	flag      the name; a field without one is left alone
//	help      the flag's usage; a `quoted` word in it names the argument
//	default   the value that stands when nothing sets one
//	short     a one-letter flag
//	path      "true" expands a leading ~, and takes a relative path in the
//	          config file from that file's folder
//	whole     "true" stops a list's items being split at commas
//	flagonly  "true" for a flag that has no variable and no key
//
// A field is a string, []string, bool, int, int64, uint64, float32, float64,
// time.Duration, [Size] or any encoding.TextUnmarshaler. A pointer to one of
// them stays nil until it is set. The fields of an embedded struct count as
// the outer struct's own.
package config
