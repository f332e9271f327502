//go:build conformance

package conformance

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/quant"
)

const dequantizeScript = `
import sys, gguf, numpy
numpy.seterr(all="ignore")
for name in sys.argv[2:]:
    blocks = numpy.fromfile(sys.argv[1] + "/" + name, numpy.uint8)
    gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[name]).astype("<f4").tofile(sys.argv[1] + "/" + name + ".f32")
`

// Random bytes reach every bit of every field, with subnormal and infinite scales.
func TestEachTypeDecodesBitForBitAsTheGGUFPythonPackageDoes(t *testing.T) {
	const length = 1 << 20
	dir, noise := t.TempDir(), rand.NewChaCha8([32]byte{})
	args, decoded := []string{"-c", dequantizeScript, dir}, map[string][]float32{}
	for _, typ := range graph.Types() {
		if typ == graph.I32 {
			continue
		}
		name, blocks := strings.ToUpper(typ.String()), make([]byte, typ.RowBytes(length))
		_, err := noise.Read(blocks)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name), blocks, 0o600))
		args, decoded[name] = append(args, name), make([]float32, length)
		quant.Decode(typ, decoded[name], blocks)
	}
	_, _, err := run(t.Context(), supplied(t, "CONFORMANCE_PYTHON"), args...)
	must(t, err)

	for name, values := range decoded {
		reference, err := os.ReadFile(filepath.Join(dir, name+".f32"))
		must(t, err)
		for i, got := range values {
			bits := binary.LittleEndian.Uint32(reference[4*i:])
			want := math.Float32frombits(bits)
			if math.Float32bits(got) != bits && (!math.IsNaN(float64(got)) || !math.IsNaN(float64(want))) {
				t.Errorf("%s: value %d is %g, want %g", name, i, got, want)
				break
			}
		}
	}
}

// Only the down projections of this model have rows of whole 256s.
func TestAMixOfTheSmallestTypesHasThePerplexityOfLlamaCpp(t *testing.T) {
	tools, model, text := supplied(t, "LLAMA_BIN"), filepath.Join(t.TempDir(), "mix.gguf"), englishText(t)
	_, log, err := run(t.Context(), filepath.Join(tools, "llama-quantize"),
		"--tensor-type", `blk\.[4-9]\.ffn_down=q2_k`, "--tensor-type", `blk\.1[2-9]\.ffn_down=q3_k`,
		"--tensor-type", `blk\.2[0-5]\.ffn_down=iq4_xs`, "--tensor-type", "attn_v=iq4_nl", "--tensor-type", "attn_output=mxfp4",
		supplied(t, "CONFORMANCE_GGUF"), model, "Q8_0")
	must(t, err)
	for _, name := range []string{"q2_K", "q3_K", "iq4_xs", "iq4_nl", "mxfp4"} {
		if !strings.Contains(string(log), "converting to "+name) {
			t.Fatalf("llama-quantize made no tensor of %s:\n%s", name, log)
		}
	}
	out, log, err := run(t.Context(), filepath.Join(tools, "llama-perplexity"), "-m", model, "-f", text,
		"-c", "512", "-b", "512", "--flash-attn", "off", "--no-escape", "--no-warmup")
	must(t, err)
	want := figure(t, finalEstimate, append(out, log...))
	got := perplexity(t, model, text)
	t.Logf("weft %.4f, llama.cpp %.4f: %+.2f%%", got, want, 100*(got/want-1))
	if math.Abs(got/want-1) > 0.005 {
		t.Error("they differ by more than 0.5%")
	}
}
