package quant

import (
	"crypto/sha256"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/weft/weft/graph"
)

const sampleLen = 8192

// noise is the SHA-256 of "0", "1", and so on, which any language can repeat.
func noise(n int64) []byte {
	var b []byte
	for i := 0; int64(len(b)) < n; i++ {
		sum := sha256.Sum256([]byte(strconv.Itoa(i)))
		b = append(b, sum[:]...)
	}
	return b[:n]
}

func digest(b []byte) string {
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:8])
}

// The digests are of what gguf.quants.dequantize gives for the same bytes. It lacks
// Q1_0 and Q2_0, whose digests are from ggml, and F8_E4M3, which follows the OCP's formula.
func TestDecodeGivesTheSameBitsAsTheGGUFPythonPackage(t *testing.T) {
	want := map[graph.Type]string{
		graph.F32:    "9ffc24fbd532a8de",
		graph.F16:    "1746e53caaafa88b",
		graph.BF16:   "b90b1e8b7eadc58e",
		graph.Q4_0:   "0c9d7b89e6fc3c91",
		graph.Q4_1:   "c1ddc108633fc1c0",
		graph.Q5_0:   "b508163ee3f3cc48",
		graph.Q5_1:   "c3155851842027ae",
		graph.Q8_0:   "ff80dd446e23a43d",
		graph.Q4_K:   "505b7b530d47b8ae",
		graph.Q5_K:   "5f4ed2b169585195",
		graph.Q6_K:   "6fe3e18c4e4903a8",
		graph.Q2_K:   "989abb14f98b6c6d",
		graph.Q3_K:   "5e516c4fd6b5b6ae",
		graph.IQ4_NL: "9f20db69308b1bf4",
		graph.IQ4_XS: "2ebdc45b6cc8ac03",
		graph.MXFP4:  "4e250540b00816e5",

		graph.IQ1_S:   "e0d47c8477fe6b8c",
		graph.IQ1_M:   "7867e71d7c78384d",
		graph.IQ2_XXS: "55cbe42fc173c8e4",
		graph.IQ2_XS:  "61ed95961ac43f19",
		graph.IQ2_S:   "491006105284d037",
		graph.IQ3_XXS: "512b09d313930025",
		graph.IQ3_S:   "65dd8a708d1ea66b",
		graph.TQ1_0:   "779d4ad667ae8b6e",
		graph.TQ2_0:   "0aa78fa5bdcdafcb",
		graph.NVFP4:   "5c4fa0b7306ada94",
		graph.Q1_0:    "c8d69157faf34a1c",
		graph.Q2_0:    "de60257f2dc8ec9f",
		graph.F8_E4M3: "16fcc8a9e956fd5a",
	}
	for _, typ := range graph.Types() {
		if typ == graph.I32 {
			continue
		}
		values := make([]float32, sampleLen)
		Decode(typ, values, noise(typ.RowBytes(sampleLen)))
		for i, x := range values {
			if !(abs(x) <= math.MaxFloat32) {
				values[i] = 0
			}
		}
		if got := digest(graph.Floats(values).Bytes); got != want[typ] {
			t.Errorf("%s decodes to digest %s, want %s", typ, got, want[typ])
		}
	}
}

// The digests are of what gguf.quants.quantize gives for the same values.
func TestEncodeGivesTheSameBytesAsTheGGUFPythonPackage(t *testing.T) {
	values, raw := make([]float32, sampleLen), noise(2*sampleLen)
	for i := 32; i < sampleLen; i++ { // the first block stays zero
		values[i] = float32(int16(raw[2*i])|int16(raw[2*i+1])<<8) / 1000
	}
	for typ, want := range map[graph.Type]string{
		graph.F32:  "a25b8b3d8913f0c2",
		graph.F16:  "9bc2df70b0333a94",
		graph.BF16: "5b3c32aff5173cad",
		graph.Q4_0: "6df3660b2ec925c9",
		graph.Q8_0: "59b3727fc7987619",
	} {
		encoded := make([]byte, typ.RowBytes(sampleLen))
		if err := Encode(typ, encoded, values); err != nil || digest(encoded) != want {
			t.Errorf("%s encodes to digest %s (%v), want %s", typ, digest(encoded), err, want)
		}
	}
}

func TestEncodeRefusesWhatItCannotStore(t *testing.T) {
	for name, err := range map[string]error{
		"a read-only type": Encode(graph.Q4_K, make([]byte, 144), make([]float32, 256)),
		"part of a block":  Encode(graph.Q8_0, make([]byte, 68), make([]float32, 33)),
		"a short buffer":   Encode(graph.Q8_0, make([]byte, 33), make([]float32, 32)),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestEveryHalfSurvivesARoundTripAndTiesGoToEven(t *testing.T) {
	const infinity = 0x7c00
	for h := range uint16(infinity) {
		low, high := F16ToF32(h), F16ToF32(h+1)
		if h+1 == infinity {
			high = 65536
		}
		tie := (low + high) / 2
		for x, want := range map[float32]uint16{
			low: h, math.Nextafter32(tie, 0): h, tie: (h + 1) &^ 1, math.Nextafter32(tie, high): h + 1,
		} {
			if got, negated := F32ToF16(x), F32ToF16(-x); got != want || negated != want|0x8000 {
				t.Fatalf("±%g rounds to %#x and %#x, want %#x", x, got, negated, want)
			}
		}
	}
}

func TestNaNAndInfinityKeepTheirKind(t *testing.T) {
	nan, inf := math.Float32frombits(0x7f800001), float32(math.Inf(-1))
	for _, through := range []func(float32) float32{
		func(x float32) float32 { return F16ToF32(F32ToF16(x)) },
		func(x float32) float32 { return BF16ToF32(F32ToBF16(x)) },
	} {
		if !math.IsNaN(float64(through(nan))) || through(inf) != inf {
			t.Errorf("NaN became %g and −∞ became %g", through(nan), through(inf))
		}
	}
}

func TestRandomBlocksHaveTheAskedSpreadAroundZero(t *testing.T) {
	const n, magnitude = 1 << 16, 100
	for _, typ := range graph.Types() {
		raw, values := make([]byte, typ.RowBytes(n)), make([]float32, n)
		Random(typ, raw, rand.New(rand.NewPCG(1, 2)), magnitude)
		Decode(typ, values, raw)
		var mean, square float64
		for _, x := range values {
			mean, square = mean+float64(x)/n, square+float64(x)*float64(x)/n
		}
		if !(math.Abs(mean) < 0.05*magnitude && math.Abs(math.Sqrt(square)-magnitude) < 0.1*magnitude) {
			t.Errorf("%s has mean %g and deviation %g, want 0 and %d", typ, mean, math.Sqrt(square), magnitude)
		}
	}
}
