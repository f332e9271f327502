package config

import (
	"fmt"
	"iter"
	"reflect"

	"github.com/spf13/pflag"
)

// Bind declares a flag for each tagged field of the struct that settings points
// to, and gives the fields their defaults. It also declares --config. Like
// pflag, it panics on a mistake in the declaration.
func Bind[T any](flags *pflag.FlagSet, settings *T) {
	if flags.Lookup(fileFlag) == nil {
		flags.String(fileFlag, "", "read settings from this YAML, JSON or TOML `file`")
	}
	for field := range taggedFields(reflect.TypeFor[T]()) {
		s := &setting{
			field:    reflect.ValueOf(settings).Elem().FieldByIndex(field.Index),
			path:     field.Tag.Get("path") == "true",
			whole:    field.Tag.Get("whole") == "true",
			flagOnly: isFlagOnly(field),
		}
		if err := s.init(field.Tag.Get("default")); err != nil {
			panic(fmt.Sprintf("config: field %s: %v", field.Name, err))
		}
		flag := flags.VarPF(s, field.Tag.Get("flag"), field.Tag.Get("short"), field.Tag.Get("help"))
		if s.valueType().Kind() == reflect.Bool {
			flag.NoOptDefVal = "true"
		}
	}
}

// Keys lists the config file keys of the struct type T, for [Load].
func Keys[T any]() []string {
	var keys []string
	for field := range taggedFields(reflect.TypeFor[T]()) {
		if !isFlagOnly(field) {
			keys = append(keys, field.Tag.Get("flag"))
		}
	}
	return keys
}

func isFlagOnly(field reflect.StructField) bool { return field.Tag.Get("flagonly") == "true" }

// taggedFields yields the settings of t and of every struct embedded in it.
func taggedFields(t reflect.Type) iter.Seq[reflect.StructField] {
	return func(yield func(reflect.StructField) bool) {
		for field := range t.Fields() {
			if field.Tag.Get("flag") != "" && !yield(field) {
				return
			}
			if !field.Anonymous || field.Type.Kind() != reflect.Struct {
				continue
			}
			for inner := range taggedFields(field.Type) {
				inner.Index = append([]int{field.Index[0]}, inner.Index...)
				if !yield(inner) {
					return
				}
			}
		}
	}
}
