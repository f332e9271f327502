package graph

import (
	"fmt"
	"strings"
)

// Type is the encoding of a tensor's elements. The values and the byte layouts
// are ggml's, so GGUF weights need no conversion.
type Type uint8

// The element types. A quantised type stores each row as whole blocks.
const (
	F32    Type = 0
	F16    Type = 1
	Q4_0   Type = 2
	Q4_1   Type = 3
	Q5_0   Type = 6
	Q5_1   Type = 7
	Q8_0   Type = 8
	Q2_K   Type = 10
	Q3_K   Type = 11
	Q4_K   Type = 12
	Q5_K   Type = 13
	Q6_K   Type = 14
	IQ4_NL Type = 20
	IQ4_XS Type = 23
	I32    Type = 26
	BF16   Type = 30
	MXFP4  Type = 39
)

type typeTraits struct {
	name       string
	blockLen   int64
	blockBytes int64
}

var typeTable = [256]typeTraits{
	F32:  {"f32", 1, 4},
	F16:  {"f16", 1, 2},
	BF16: {"bf16", 1, 2},
	I32:  {"i32", 1, 4},
	Q4_0: {"q4_0", 32, 18},
	Q4_1: {"q4_1", 32, 20},
	Q5_0: {"q5_0", 32, 22},
	Q5_1: {"q5_1", 32, 24},
	Q8_0: {"q8_0", 32, 34},
	Q2_K: {"q2_k", 256, 84},
	Q3_K: {"q3_k", 256, 110},
	Q4_K: {"q4_k", 256, 144},
	Q5_K: {"q5_k", 256, 176},
	Q6_K: {"q6_k", 256, 210},

	IQ4_NL: {"iq4_nl", 32, 18},
	IQ4_XS: {"iq4_xs", 256, 136},
	MXFP4:  {"mxfp4", 32, 17},
}

// Types lists every type, in the order of their values.
func Types() []Type {
	var types []Type
	for i := range typeTable {
		if t := Type(i); t.Valid() {
			types = append(types, t)
		}
	}
	return types
}

// ParseType returns the type with the given name, in any letter case.
func ParseType(name string) (Type, error) {
	var known []string
	for _, t := range Types() {
		if strings.EqualFold(name, t.String()) {
			return t, nil
		}
		known = append(known, t.String())
	}
	return 0, fmt.Errorf("unknown type %.40q: use one of %s", name, strings.Join(known, ", "))
}

// Valid reports whether t is a type that this package knows.
func (t Type) Valid() bool { return typeTable[t].blockLen != 0 }

// String returns the type's stable name, such as "q4_k".
func (t Type) String() string {
	if !t.Valid() {
		return fmt.Sprintf("type(%d)", uint8(t))
	}
	return typeTable[t].name
}

// BlockLen is the number of elements in one block: 1 unless t is quantised.
func (t Type) BlockLen() int64 { return typeTable[t].blockLen }

// BlockBytes is the size of one block.
func (t Type) BlockBytes() int64 { return typeTable[t].blockBytes }

// Quantized reports whether t stores elements in blocks.
func (t Type) Quantized() bool { return t.BlockLen() > 1 }

// RowBytes is the size of n elements of a valid type, where n is a multiple of BlockLen.
func (t Type) RowBytes(n int64) int64 { return n / t.BlockLen() * t.BlockBytes() }

// MarshalText returns the type's name.
func (t Type) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads a type's name.
func (t *Type) UnmarshalText(text []byte) (err error) {
	*t, err = ParseType(string(text))
	return err
}
