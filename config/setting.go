package config

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// A setting is one struct field seen as a pflag.Value. Flags, variables and the
// file all reach the field as text, so all three accept the same spellings.
type setting struct {
	field                 reflect.Value
	path, whole, flagOnly bool

	text    string // as last given
	flagged bool   // a list's first flag replaces the default; later ones add to it
}

func (s *setting) init(defaultText string) error {
	if parserFor(s.valueType()) == nil && !s.isList() {
		return fmt.Errorf("a setting cannot be a %s", s.field.Type())
	}
	if defaultText == "" {
		return nil
	}
	return s.assign(s.split(defaultText), "", false)
}

func (s *setting) valueType() reflect.Type {
	if t := s.field.Type(); t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return s.field.Type()
}

func (s *setting) isList() bool { return s.valueType() == reflect.TypeFor[[]string]() }

func (s *setting) String() string { return s.text }

// Type names the argument in the usage text.
func (s *setting) Type() string {
	if s.isList() {
		return "strings"
	}
	return strings.TrimRight(strings.ToLower(s.valueType().Name()), "0123456789")
}

func (s *setting) Set(text string) error {
	extend := s.flagged
	s.flagged = true
	return s.assign(s.split(text), "", extend)
}

func (s *setting) split(text string) []string {
	if !s.isList() || s.whole {
		return []string{text}
	}
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// assign stores items, which is a single one unless the setting is a list.
// Relative paths are taken from dir, if that is not empty.
func (s *setting) assign(items []string, dir string, extend bool) error {
	s.text = strings.Join(items, ",")
	if s.path {
		for i := range items {
			items[i] = resolvePath(items[i], dir)
		}
	}
	value := reflect.New(s.valueType())
	if s.isList() {
		if extend {
			value.Elem().Set(reflect.Indirect(s.field))
		}
		value.Elem().Set(reflect.AppendSlice(value.Elem(), reflect.ValueOf(items)))
	} else if err := parserFor(s.valueType())(items[0], value.Elem()); err != nil {
		return err
	}
	if s.field.Kind() != reflect.Pointer {
		value = value.Elem()
	}
	s.field.Set(value)
	return nil
}

func resolvePath(path, dir string) string {
	if rest, ok := strings.CutPrefix(path, "~"); ok && (rest == "" || os.IsPathSeparator(rest[0])) {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || dir == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// A parser stores text in dst, or says what it wanted instead.
type parser func(text string, dst reflect.Value) error

// parserFor returns nil for a type that cannot be a setting.
func parserFor(t reflect.Type) parser {
	if u := reflect.TypeFor[encoding.TextUnmarshaler](); reflect.PointerTo(t).Implements(u) {
		return parseText
	}
	if t == reflect.TypeFor[time.Duration]() {
		return parseDuration
	}
	return parsers[t.Kind()]
}

var parsers = map[reflect.Kind]parser{
	reflect.String:  parseString,
	reflect.Bool:    parseBool,
	reflect.Int:     parseInt,
	reflect.Int64:   parseInt,
	reflect.Uint64:  parseUint,
	reflect.Float32: parseFloat,
	reflect.Float64: parseFloat,
}

func parseText(text string, dst reflect.Value) error {
	u, _ := reflect.TypeAssert[encoding.TextUnmarshaler](dst.Addr())
	return u.UnmarshalText([]byte(text))
}

func parseString(text string, dst reflect.Value) error {
	dst.SetString(text)
	return nil
}

func parseBool(text string, dst reflect.Value) error {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "1":
		dst.SetBool(true)
	case "false", "no", "off", "0":
		dst.SetBool(false)
	default:
		return errors.New("want true or false")
	}
	return nil
}

func parseInt(text string, dst reflect.Value) error {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, dst.Type().Bits())
	if err != nil {
		return errors.New("want a whole number such as 4")
	}
	dst.SetInt(n)
	return nil
}

func parseUint(text string, dst reflect.Value) error {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return errors.New("want a whole number, 0 or more")
	}
	dst.SetUint(n)
	return nil
}

func parseFloat(text string, dst reflect.Value) error {
	x, err := strconv.ParseFloat(strings.TrimSpace(text), dst.Type().Bits())
	if err != nil || math.IsNaN(x) || math.IsInf(x, 0) {
		return errors.New("want a number such as 0.7")
	}
	dst.SetFloat(x)
	return nil
}

func parseDuration(text string, dst reflect.Value) error {
	d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		return errors.New("want a duration such as 30s, 5m or 1h30m")
	}
	dst.SetInt(int64(d))
	return nil
}
