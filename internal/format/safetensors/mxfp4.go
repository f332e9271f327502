package safetensors

import (
	"fmt"
	"slices"

	"github.com/weft/weft/graph"
)

// readMXFP4 joins 4-bit floats, two neighbours to a byte, and an exponent for each
// 32 of them. The bytes of a row may be one dimension, or blocks of 16.
func readMXFP4(name string, e located) (Tensor, error) {
	const blockLen, packedBytes = 32, 16
	if err := e.check(name, 1); err != nil {
		return Tensor{}, err
	}
	scales, last := e.scales, len(e.scales.Shape)-1
	if !scales.isExponent() || last < 0 {
		return Tensor{}, fmt.Errorf("tensor %q is %s with %s scales, which is not MXFP4: use a BF16, FP8 or MXFP4 checkpoint, or a GGUF file",
			name, e.DType, scales.DType)
	}
	if err := scales.check(name+"'s scales", 1); err != nil {
		return Tensor{}, err
	}
	outer, blocks := scales.Shape[:last], scales.Shape[last]
	if !slices.Equal(e.Shape, slices.Concat(outer, []int64{blocks, packedBytes})) && !slices.Equal(e.Shape, slices.Concat(outer, []int64{blocks * packedBytes})) {
		return Tensor{}, fmt.Errorf("tensor %q has the shape %v and scales of %v, but MXFP4 has a scale for each 16 bytes: use a GGUF file of this model",
			name, e.Shape, scales.Shape)
	}
	t := Tensor{Name: name, Type: graph.MXFP4, Shape: reversed(scales.Shape)}
	t.Shape[0] *= blockLen
	return convert(t, e, blockLen, func(dst []byte, first, count int64) error {
		packed, err := e.bytes(first*packedBytes, count*packedBytes)
		if err != nil {
			return err
		}
		exponents, err := scales.bytes(first, count)
		for i, exponent := range exponents {
			block := dst[i*(1+packedBytes):]
			block[0] = exponent
			regroupNibbles((*[16]byte)(block[1:]), (*[16]byte)(packed[i*packedBytes:]))
		}
		return err
	}), nil
}

// regroupNibbles puts values i and i+16 in byte i, which is ggml's order.
func regroupNibbles(dst, neighbours *[16]byte) {
	for i := range 8 {
		low, high := neighbours[i], neighbours[i+8]
		dst[2*i], dst[2*i+1] = low&15|high<<4, low>>4|high&0xf0
	}
}
