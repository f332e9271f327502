package safetensors

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// wordLen is how many 4-bit integers an I32 holds.
const wordLen = 8

// readInt4 joins a matrix of 4-bit integers, which are stored plus 8 and eight to a word, and a
// scale for each group of a row's values. That is what Q4_0 holds, with its scales in F16.
// A checkpoint with zero points or reordered groups has further tensors, which no model accepts.
func readInt4(name string, e located) (Tensor, error) {
	const blockLen, packedBytes = 32, 16
	if err := e.check(name, 4); err != nil {
		return Tensor{}, err
	}
	if _, err := e.scales.Tensor(name + "'s scales"); err != nil {
		return Tensor{}, err
	}
	group, ok := int4Group(e.Shape, e.scales.Shape)
	if !ok || group%blockLen != 0 {
		return Tensor{}, fmt.Errorf("tensor %q has %v words and scales of %v, which is not 4-bit integers in groups of 32 or more: use a GGUF file of this model",
			name, e.Shape, e.scales.Shape)
	}
	t := Tensor{Name: name, Type: graph.Q4_0, Shape: []int64{e.Shape[1] * wordLen, e.Shape[0]}}
	blocks := group / blockLen
	return convert(t, e, group, func(dst []byte, first, count int64) error {
		packed, err := e.bytes(first*group/2, count*group/2)
		if err != nil {
			return err
		}
		scales := make([]float32, count)
		if err := e.readScales(scales, first); err != nil {
			return err
		}
		for i := range count * blocks {
			block := dst[i*(2+packedBytes):]
			binary.LittleEndian.PutUint16(block, quant.F32ToF16(scales[i/blocks]))
			regroupNibbles((*[16]byte)(block[2:]), (*[16]byte)(packed[i*packedBytes:]))
		}
		return nil
	}), nil
}

// int4Group infers how many values share a scale: a whole row, or a power of two that divides it.
func int4Group(words, scales []int64) (group int64, ok bool) {
	if len(words) != 2 || len(scales) != 2 || words[0] != scales[0] {
		return 0, false
	}
	cols := words[1] * wordLen
	group = cols / scales[1]
	return group, cols%scales[1] == 0 && (group == cols || bits.OnesCount64(uint64(group)) == 1)
}
