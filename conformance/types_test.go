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
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/format/safetensors"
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
		// The package has no decoder for these. The tests below reach all but I32.
		if typ == graph.I32 || typ == graph.Q1_0 || typ == graph.Q2_0 || typ == graph.F8_E4M3 {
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
		checkBits(t, name, values, filepath.Join(dir, name+".f32"))
	}
}

// checkBits compares values with a file of float32. Any NaN equals any other.
func checkBits(t *testing.T, name string, values []float32, path string) {
	t.Helper()
	reference, err := os.ReadFile(path)
	must(t, err)
	if len(reference) != 4*len(values) {
		t.Fatalf("%s has %d values, want %d", name, len(values), len(reference)/4)
	}
	for i, got := range values {
		bits := binary.LittleEndian.Uint32(reference[4*i:])
		want := math.Float32frombits(bits)
		if math.Float32bits(got) != bits && (!math.IsNaN(float64(got)) || !math.IsNaN(float64(want))) {
			t.Errorf("%s: value %d is %g, want %g", name, i, got, want)
			return
		}
	}
}

// Adding zero turns −0 into 0, as ggml's MXFP4 has only one zero.
const checkpointScript = `
import sys, torch
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
torch.manual_seed(0)
def noise(low, high, *shape): return torch.randint(low, high, shape, dtype=torch.uint8)
def expect(name, values): values.contiguous().numpy().tofile(sys.argv[1] + "/" + name)
stored = {}
for name, ending, scales, box in [
    ("blocks.weight", "_scale_inv", torch.rand(5, 3), (128, 128)),
    ("powers.weight", "_scale_inv", noise(100, 140, 5, 3).view(torch.float8_e8m0fnu), (128, 128)),
    ("rows.weight", "_scale", torch.rand(576, 1).bfloat16(), (1, 320)),
]:
    stored[name], stored[name + ending] = noise(0, 256, 576, 320).view(torch.float8_e4m3fn), scales
    expect(name, stored[name].float() * torch.kron(scales.float(), torch.ones(box))[:576, :320])
blocks, scales = noise(0, 256, 3, 10, 4, 16), noise(100, 140, 3, 10, 4)
stored.update(down_proj_blocks=blocks, down_proj_scales=scales)
expect("down_proj", convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2) + 0.0)
save_file(stored, sys.argv[1] + "/model.safetensors")
`

func TestQuantisedSafetensorsHaveTheValuesThatPyTorchGivesThem(t *testing.T) {
	dir := t.TempDir()
	_, _, err := run(t.Context(), supplied(t, "CONFORMANCE_PYTHON"), "-c", checkpointScript, dir)
	must(t, err)
	file, err := safetensors.OpenFolder(dir)
	must(t, err)
	defer file.Close()
	for _, name := range []string{"blocks.weight", "powers.weight", "rows.weight", "down_proj"} {
		tensor, err := file.Tensor(name)
		must(t, err)
		raw, values := make([]byte, tensor.Bytes()), make([]float32, tensor.Len())
		_, err = tensor.Source.ReadAt(raw, 0)
		must(t, err)
		quant.Decode(tensor.Type, values, raw)
		checkBits(t, name, values, filepath.Join(dir, name))
	}
}

// Only the down projections of this model have rows of whole 256s, so they take the
// type, and the rest is Q8_0. Under four bits only twelve layers do: with more, so
// small a model predicts nothing, and its perplexity is noise.
func TestEachTypeHasThePerplexityOfLlamaCpp(t *testing.T) {
	tools, source, text := supplied(t, "LLAMA_BIN"), supplied(t, "CONFORMANCE_GGUF"), englishText(t)
	must(t, os.Truncate(text, 7000)) // three chunks
	onText := []string{"-f", text, "-c", "512", "-b", "512", "--flash-attn", "off", "--no-escape"}
	importance := filepath.Join(t.TempDir(), "imatrix.gguf")
	_, _, err := run(t.Context(), filepath.Join(tools, "llama-imatrix"), append(onText, "-m", source, "-o", importance, "--no-ppl")...)
	must(t, err)

	for _, typ := range graph.Types() {
		if typ == graph.I32 || typ == graph.F8_E4M3 {
			continue
		}
		t.Run(typ.String(), func(t *testing.T) {
			model, layers, count := filepath.Join(t.TempDir(), "model.gguf"), `\d+`, 30
			if typ.RowBytes(256) < 256/2 {
				layers, count = `(1[2-9]|2[0-3])`, 12
			}
			_, _, err := run(t.Context(), filepath.Join(tools, "llama-quantize"), "--imatrix", importance,
				"--tensor-type", `blk\.`+layers+`\.ffn_down=`+typ.String(), source, model, "Q8_0")
			must(t, err)
			if n := countTensors(t, model, typ); n < count {
				t.Fatalf("llama-quantize made %d tensors of this type, want %d", n, count)
			}
			// Without repacking, llama.cpp uses its plain kernel for each type on every CPU.
			out, log, err := run(t.Context(), filepath.Join(tools, "llama-perplexity"), append(onText, "-m", model, "--no-warmup", "--no-repack")...)
			must(t, err)
			got, want := perplexity(t, model, text), figure(t, finalEstimate, append(out, log...))
			t.Logf("%s: weft %.4f, llama.cpp %.4f: %+.2f%%", typ, got, want, 100*(got/want-1))
			if !(math.Abs(got/want-1) <= 0.01) {
				t.Error("they differ by more than 1%")
			}
		})
	}
}

// countTensors counts the matrices of a type in a GGUF file.
func countTensors(t *testing.T, path string, typ graph.Type) (n int) {
	t.Helper()
	file, err := gguf.Open(path)
	must(t, err)
	defer file.Close()
	for _, tensor := range file.Tensors {
		if tensor.Type == typ && len(tensor.Shape) == 2 {
			n++
		}
	}
	return n
}
