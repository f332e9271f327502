package graph

import (
	"fmt"
	"strings"
)

// Type is the encoding of a tensor's elements. The values and the byte layouts
// are ggml's, but for F8_E4M3, so GGUF weights need no conversion.
type Type uint8

// The element types. A quantised type stores each row as whole blocks.
const (
	F32     Type = 0
	F16     Type = 1
	Q4_0    Type = 2
	Q4_1    Type = 3
	Q5_0    Type = 6
	Q5_1    Type = 7
	Q8_0    Type = 8
	Q2_K    Type = 10
	Q3_K    Type = 11
	Q4_K    Type = 12
	Q5_K    Type = 13
	Q6_K    Type = 14
	IQ2_XXS Type = 16
	IQ2_XS  Type = 17
	IQ3_XXS Type = 18
	IQ1_S   Type = 19
	IQ4_NL  Type = 20
	IQ3_S   Type = 21
	IQ2_S   Type = 22
	IQ4_XS  Type = 23
	I32     Type = 26
	IQ1_M   Type = 29
	BF16    Type = 30
	TQ1_0   Type = 34
	TQ2_0   Type = 35
	MXFP4   Type = 39
	NVFP4   Type = 40
	Q1_0    Type = 41
	Q2_0    Type = 42

	// F8_E4M3 holds the weights of FP8 checkpoints: each block is an F32 scale and
	// 32 floats of 8 bits. ggml has no such type, so its value is far from ggml's.
	F8_E4M3 Type = 255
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

	IQ4_NL:  {"iq4_nl", 32, 18},
	IQ4_XS:  {"iq4_xs", 256, 136},
	MXFP4:   {"mxfp4", 32, 17},
	NVFP4:   {"nvfp4", 64, 36},
	F8_E4M3: {"f8_e4m3", 32, 36},

	IQ1_M:   {"iq1_m", 256, 56},
	IQ1_S:   {"iq1_s", 256, 50},
	IQ2_S:   {"iq2_s", 256, 82},
	IQ2_XS:  {"iq2_xs", 256, 74},
	IQ2_XXS: {"iq2_xxs", 256, 66},
	IQ3_S:   {"iq3_s", 256, 110},
	IQ3_XXS: {"iq3_xxs", 256, 98},
	Q1_0:    {"q1_0", 128, 18},
	Q2_0:    {"q2_0", 64, 18},
	TQ1_0:   {"tq1_0", 256, 54},
	TQ2_0:   {"tq2_0", 256, 66},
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
