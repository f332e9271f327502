package modelfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Decode fills a struct, and those that it embeds, from the settings. A field that
// the file does not set keeps its value, and null is the zero value. The tags are:
//
//	gguf:"a,b"    its keys in a GGUF, after the architecture's name; the first that is set counts
//	hf:"a,b"      its keys in config.json
//	range:"1,64"  the least and the greatest value of a number; without it, 0 and 2³¹ − 1
//	only:"a,b"    the only values that can be computed, for a blank field of type Only
//
// Where a number is wanted, a list of equal ones will do, and any other list is
// refused by name. A field of type PerLayer takes either.
func (s Settings) Decode(into any) error { return s.decode(reflect.ValueOf(into).Elem()) }

// Only is the type of a setting that is checked and not kept.
type Only struct{}

// PerLayer is a setting that a file gives once, or as a list with a value for each layer.
type PerLayer[T comparable] struct {
	All  T
	Each []T // nil if the file has no list
}

// At is the value for a layer.
func (p PerLayer[T]) At(layer int) T {
	if layer < len(p.Each) {
		return p.Each[layer]
	}
	return p.All
}

func (PerLayer[T]) perLayer() {}

func (s Settings) decode(v reflect.Value) error {
	for field, value := range v.Fields() {
		if field.Anonymous {
			if err := s.decode(value); err != nil {
				return err
			}
			continue
		}
		key := s.choose(field.Tag.Get(s.tag))
		if key == "" {
			continue
		}
		if err := s.set(value, field.Tag, s.values[key]); err != nil {
			return fmt.Errorf("the setting %s%s is %.80s, %w", s.prefix, key, compact(s.values[key]), err)
		}
	}
	return nil
}

// choose returns the first of the keys that has a value. If none has, that is the first one.
func (s Settings) choose(tag string) string {
	keys := strings.Split(tag, ",")
	for _, key := range keys {
		s.read[key] = true
	}
	return keys[max(slices.IndexFunc(keys, s.Has), 0)]
}

func compact(value json.RawMessage) string {
	var text bytes.Buffer
	if json.Compact(&text, value) != nil {
		return "missing"
	}
	return text.String()
}

func (s Settings) set(v reflect.Value, tag reflect.StructTag, value json.RawMessage) error {
	switch {
	case v.Type() == reflect.TypeFor[Only]():
		return checkOnly(strings.Split(tag.Get("only"), ","), value)
	case value == nil:
	case v.Type().Implements(reflect.TypeFor[interface{ perLayer() }]()):
		if err := s.setPerLayer(v, value); err != nil {
			return err
		}
	default:
		if err := setValue(v, value); err != nil {
			return err
		}
	}
	return checkRange(v, tag.Get("range"))
}

func checkOnly(allowed []string, value json.RawMessage) error {
	if value == nil || isNull(value) {
		return nil
	}
	text := strings.Trim(compact(value), `"`)
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		text = strconv.FormatFloat(number, 'g', -1, 32)
	}
	switch {
	case slices.Contains(allowed, text):
		return nil
	case allowed[0] == "":
		return errors.New("which is not supported: use a model without it")
	}
	return fmt.Errorf("which is not supported: use a model with %s", strings.Join(allowed, " or "))
}

func (s Settings) setPerLayer(v reflect.Value, value json.RawMessage) error {
	if value[0] != '[' {
		return setValue(v.FieldByName("All"), value)
	}
	each := v.FieldByName("Each")
	if err := setValue(each, value); err != nil {
		return err
	}
	var shared struct {
		Layers int64 `gguf:"block_count" hf:"num_hidden_layers"`
		Drafts int64 `gguf:"nextn_predict_layers"`
	}
	if s.Decode(&shared) == nil && int64(each.Len()) < shared.Layers-shared.Drafts {
		return fmt.Errorf("and there are %d layers: %s", shared.Layers, getAgain)
	}
	return nil
}

var errMistyped = errors.New("which is not valid: correct it, or " + getAgain)

func setValue(v reflect.Value, value json.RawMessage) error {
	var list []json.RawMessage
	isList := value[0] == '[' && json.Unmarshal(value, &list) == nil
	switch {
	case isNull(value):
		v.SetZero()
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return setValue(v.Elem(), value)
	case isList && v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), len(list), len(list)))
		for i, element := range list {
			if err := setValue(v.Index(i), element); err != nil {
				return err
			}
		}
	case isList && len(slices.CompactFunc(list, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) })) == 1:
		return setValue(v, list[0])
	case isList:
		return errors.New("and values that differ by layer are not supported in this family: use a model whose layers are alike")
	default:
		return setScalar(v, value)
	}
	return nil
}

// setScalar takes 4096.0 for an integer, and booleans and the numbers 0 and 1 for each other.
func setScalar(v reflect.Value, value json.RawMessage) error {
	number, err := strconv.ParseFloat(strings.NewReplacer("true", "1", "false", "0").Replace(string(value)), 64)
	switch {
	case err == nil && v.CanInt() && number == math.Trunc(number) && !v.OverflowInt(int64(max(min(number, 1<<62), -1<<62))):
		v.SetInt(int64(max(min(number, 1<<62), -1<<62)))
	case err == nil && v.Kind() == reflect.Bool && (number == 0 || number == 1):
		v.SetBool(number == 1)
	case json.Unmarshal(value, v.Addr().Interface()) != nil:
		return errMistyped
	}
	return nil
}

// checkRange bounds every number in v, so that later arithmetic on sizes is safe.
func checkRange(v reflect.Value, bounds string) error {
	var number float64
	switch {
	case v.CanInt():
		number = float64(v.Int())
	case v.CanFloat():
		number = v.Float()
	case v.Kind() == reflect.Pointer && !v.IsNil():
		return checkRange(v.Elem(), bounds)
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			if err := checkRange(v.Index(i), bounds); err != nil {
				return err
			}
		}
		return nil
	case v.Kind() == reflect.Struct && v.FieldByName("Each").IsValid():
		if v.FieldByName("Each").IsNil() {
			return checkRange(v.FieldByName("All"), bounds)
		}
		return checkRange(v.FieldByName("Each"), bounds)
	default:
		return nil
	}
	least, most := 0.0, float64(math.MaxInt32)
	if bounds != "" {
		if _, err := fmt.Sscanf(bounds, "%g,%g", &least, &most); err != nil {
			return fmt.Errorf("and its range %q cannot be read: %w", bounds, err)
		}
	}
	if !(least <= number && number <= most) {
		return fmt.Errorf("and must be from %.10g to %.10g: correct it, or %s", least, most, getAgain)
	}
	return nil
}
