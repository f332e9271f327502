package gguf

import (
	"encoding/binary"
	"math"
	"slices"
)

var le = binary.LittleEndian

// kind is the format's code for the type of a metadata value.
type kind uint32

const (
	kindUint8 kind = iota
	kindInt8
	kindUint16
	kindInt16
	kindUint32
	kindInt32
	kindFloat32
	kindBool
	kindString
	kindArray
	kindUint64
	kindInt64
	kindFloat64
	kindCount
)

// kindSizes is zero where the size varies.
var kindSizes = [kindCount]int{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8}

// value keeps the file's own bytes, so that what nobody asks for costs nothing.
type value struct {
	kind  kind // of the elements, for an array
	array bool
	count int // 1 unless an array
	raw   []byte
}

func (v value) intAt(i int) (int64, bool) {
	b := v.raw[i*kindSizes[v.kind]:]
	switch v.kind {
	case kindUint8:
		return int64(b[0]), true
	case kindInt8:
		return int64(int8(b[0])), true
	case kindUint16:
		return int64(le.Uint16(b)), true
	case kindInt16:
		return int64(int16(le.Uint16(b))), true
	case kindUint32:
		return int64(le.Uint32(b)), true
	case kindInt32:
		return int64(int32(le.Uint32(b))), true
	case kindUint64:
		return int64(min(le.Uint64(b), math.MaxInt64)), true
	case kindInt64:
		return int64(le.Uint64(b)), true
	default:
		return 0, false
	}
}

func (v value) floatAt(i int) (float64, bool) {
	switch v.kind {
	case kindFloat32:
		return float64(math.Float32frombits(le.Uint32(v.raw[i*4:]))), true
	case kindFloat64:
		return math.Float64frombits(le.Uint64(v.raw[i*8:])), true
	default:
		n, ok := v.intAt(i)
		return float64(n), ok
	}
}

// Metadata is a file's keys and values. The zero value is empty and ready to
// use. A getter reports false if the key is absent or holds another type.
type Metadata struct {
	keys   []string
	values map[string]value
}

// Keys lists the keys in the file's order.
func (m *Metadata) Keys() []string { return slices.Clone(m.keys) }

// Has reports whether key is present, whatever its type.
func (m *Metadata) Has(key string) bool {
	_, ok := m.values[key]
	return ok
}

// Len is the number of elements in an array, and 0 for anything else.
func (m *Metadata) Len(key string) int {
	if v := m.values[key]; v.array {
		return v.count
	}
	return 0
}

func (m *Metadata) scalar(key string) (value, bool) {
	v, ok := m.values[key]
	return v, ok && !v.array
}

// String returns a string.
func (m *Metadata) String(key string) (string, bool) {
	v, ok := m.scalar(key)
	if !ok || v.kind != kindString {
		return "", false
	}
	return string(v.raw[8:]), true
}

// Int returns an integer of any width.
func (m *Metadata) Int(key string) (int64, bool) {
	if v, ok := m.scalar(key); ok {
		return v.intAt(0)
	}
	return 0, false
}

// Float returns a number of any type.
func (m *Metadata) Float(key string) (float64, bool) {
	if v, ok := m.scalar(key); ok {
		return v.floatAt(0)
	}
	return 0, false
}

// Bool returns a boolean.
func (m *Metadata) Bool(key string) (set, ok bool) {
	v, ok := m.scalar(key)
	ok = ok && v.kind == kindBool
	return ok && v.raw[0] != 0, ok
}

// Strings decodes an array of strings, which share one allocation.
func (m *Metadata) Strings(key string) ([]string, bool) {
	v := m.values[key]
	if !v.array || v.kind != kindString {
		return nil, false
	}
	all, list, at := string(v.raw), make([]string, v.count), 0
	for i := range list {
		start := at + 8
		at = start + int(le.Uint64(v.raw[at:]))
		list[i] = all[start:at]
	}
	return list, true
}

// Int32s decodes an array of integers of any width that all fit.
func (m *Metadata) Int32s(key string) ([]int32, bool) {
	return decodeArray(m.values[key], func(v value, i int) (int32, bool) {
		n, ok := v.intAt(i)
		return int32(n), ok && n == int64(int32(n))
	})
}

// Bools decodes an array of booleans.
func (m *Metadata) Bools(key string) ([]bool, bool) {
	return decodeArray(m.values[key], func(v value, i int) (bool, bool) { return v.raw[i] != 0, v.kind == kindBool })
}

// Float32s decodes an array of numbers.
func (m *Metadata) Float32s(key string) ([]float32, bool) {
	return decodeArray(m.values[key], func(v value, i int) (float32, bool) {
		f, ok := v.floatAt(i)
		return float32(f), ok
	})
}

func decodeArray[T int32 | float32 | bool](v value, at func(value, int) (T, bool)) ([]T, bool) {
	if !v.array {
		return nil, false
	}
	list := make([]T, v.count)
	for i := range list {
		var ok bool
		if list[i], ok = at(v, i); !ok {
			return nil, false
		}
	}
	return list, true
}

func (m *Metadata) set(key string, v value) {
	if m.values == nil {
		m.values = map[string]value{}
	}
	if !m.Has(key) {
		m.keys = append(m.keys, key)
	}
	m.values[key] = v
}

func (m *Metadata) setScalar(key string, k kind, raw []byte) {
	m.set(key, value{kind: k, count: 1, raw: raw})
}

// SetString sets a string.
func (m *Metadata) SetString(key, s string) { m.setScalar(key, kindString, appendString(nil, s)) }

// SetUint32 sets an unsigned 32-bit integer.
func (m *Metadata) SetUint32(key string, n uint32) {
	m.setScalar(key, kindUint32, le.AppendUint32(nil, n))
}

// SetFloat32 sets a 32-bit float.
func (m *Metadata) SetFloat32(key string, f float32) {
	m.setScalar(key, kindFloat32, le.AppendUint32(nil, math.Float32bits(f)))
}

// SetBool sets a boolean.
func (m *Metadata) SetBool(key string, b bool) {
	raw := []byte{0}
	if b {
		raw[0] = 1
	}
	m.setScalar(key, kindBool, raw)
}

// SetStrings sets an array of strings.
func (m *Metadata) SetStrings(key string, list []string) {
	m.set(key, encodeArray(kindString, list, appendString))
}

// SetInt32s sets an array of 32-bit integers.
func (m *Metadata) SetInt32s(key string, list []int32) {
	m.set(key, encodeArray(kindInt32, list, func(b []byte, n int32) []byte { return le.AppendUint32(b, uint32(n)) }))
}

// SetFloat32s sets an array of 32-bit floats.
func (m *Metadata) SetFloat32s(key string, list []float32) {
	m.set(key, encodeArray(kindFloat32, list, func(b []byte, f float32) []byte {
		return le.AppendUint32(b, math.Float32bits(f))
	}))
}

// SetBools sets an array of booleans.
func (m *Metadata) SetBools(key string, list []bool) {
	m.set(key, encodeArray(kindBool, list, func(b []byte, set bool) []byte {
		if set {
			return append(b, 1)
		}
		return append(b, 0)
	}))
}

func encodeArray[T string | int32 | float32 | bool](k kind, list []T, appendOne func([]byte, T) []byte) value {
	v := value{kind: k, array: true, count: len(list)}
	for _, element := range list {
		v.raw = appendOne(v.raw, element)
	}
	return v
}

func appendString(b []byte, s string) []byte {
	return append(le.AppendUint64(b, uint64(len(s))), s...)
}
