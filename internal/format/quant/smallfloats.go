package quant

import (
	"math"

	"github.com/weft/weft/graph"
)

// The types that are made of 8-bit floats. Integers cannot hold their values, or
// their groups' scales, so products with them are computed on floats.
var smallFloats = map[graph.Type]format{
	graph.F8_E4M3: {decode: decodeE4M3, tame: tameE4M3},
	graph.NVFP4:   {decode: decodeNVFP4, tame: tameNVFP4},
}

// e4m3 is the value of each float with a sign, four bits of exponent and three of
// fraction. It has no infinity, and only its largest magnitude is NaN.
var e4m3 = func() (values [256]float32) {
	for b := range uint16(len(values)) {
		values[b] = F16ToF32(b&0x80<<8|b&0x7f<<7) * 256 // the exponents' biases differ by 8
	}
	values[0x7f], values[0xff] = float32(math.NaN()), float32(math.NaN())
	return values
}()

// E4M3ToF32 widens an 8-bit float, exactly.
func E4M3ToF32(b byte) float32 { return e4m3[b] }

// F8_E4M3 is scale:f32, q:32×E4M3, and means scale·q.
func decodeE4M3(dst []float32, block []byte) {
	scale := math.Float32frombits(le.Uint32(block))
	for i := 0; i < 32; i += 8 {
		out, q := (*[8]float32)(dst[i:]), (*[8]byte)(block[4+i:])
		out[0], out[1], out[2], out[3] = scale*e4m3[q[0]], scale*e4m3[q[1]], scale*e4m3[q[2]], scale*e4m3[q[3]]
		out[4], out[5], out[6], out[7] = scale*e4m3[q[4]], scale*e4m3[q[5]], scale*e4m3[q[6]], scale*e4m3[q[7]]
	}
}

func tameE4M3(block []byte, deviation float32) {
	le.PutUint32(block, math.Float32bits(deviation/104))
	for i, q := range block[4:36] {
		if q&0x7f == 0x7f { // NaN
			block[4+i]--
		}
	}
}

// NVFP4 is s:4×E4M3, q:64×E2M1, and value i means |s[i/16]|·q. In each 8 bytes,
// byte i holds value i in its low half and value i+8 in its high half. As in
// ggml, the scale 0x7f is zero and 0xff is 480.
func decodeNVFP4(dst []float32, block []byte) {
	for g, s := range block[:4] {
		out, scale := (*[16]float32)(dst[16*g:]), halfScalesNVFP4[s]
		for i, pair := range (*[8]byte)(block[4+8*g:]) {
			out[i], out[i+8] = scale*fp4Floats[pair&15], scale*fp4Floats[pair>>4]
		}
	}
}

// halfScalesNVFP4 make up for the doubled levels.
var halfScalesNVFP4, fp4Floats = func() (scales [256]float32, levels [16]float32) {
	for s := range scales {
		scales[s] = e4m3[s&0x7f] / 2
	}
	scales[0x7f], scales[0xff] = 0, 240
	scaleValues(levels[:], fp4Levels[:], 1)
	return scales, levels
}()

// tameNVFP4 gives each group a scale near the one that suits, and never zero.
func tameNVFP4(block []byte, deviation float32) {
	const spread = 2.93
	nearest := (int(F32ToF16(abs(deviation)/spread/256)) + 0x40) >> 7
	for g, dice := range block[:4] {
		block[g] = byte(min(max(nearest+int(dice%3)-1, 1), 0x7e))
	}
}
