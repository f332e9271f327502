package safetensors

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

type stored struct {
	name, dtype string
	shape       []int64
	data        []byte
}

func fileOf(tensors ...stored) string {
	entries, data := map[string]Entry{}, []byte{}
	for _, s := range tensors {
		entries[s.name] = Entry{s.dtype, s.shape, [2]int64{int64(len(data)), int64(len(data) + len(s.data))}}
		data = append(data, s.data...)
	}
	header, _ := json.Marshal(entries) // plain data cannot fail
	return encode(string(header), string(data))
}

func openIn(t *testing.T, dir string) *File {
	t.Helper()
	f, err := OpenFolder(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func openWith(t *testing.T, tensors ...stored) *File {
	t.Helper()
	return openIn(t, folder(t, map[string]string{single: fileOf(tensors...)}))
}

func size(shape []int64) int64 { return Tensor{Shape: shape}.Len() }

// between returns random bytes from low up to high.
func between(low, high int, n int64) []byte {
	data, rng := make([]byte, n), rand.New(rand.NewPCG(uint64(n), 1))
	for i := range data {
		data[i] = byte(low + rng.IntN(high-low))
	}
	return data
}

// checkOnly requires that the file presents one tensor, which reads the same in any pieces.
func checkOnly(t *testing.T, f *File, want Tensor, values []float32) {
	t.Helper()
	got, err := f.Tensor(want.Name)
	if err != nil || got.Type != want.Type || !slices.Equal(got.Shape, want.Shape) || len(f.Names()) != 1 {
		t.Fatalf("got %v (%v) among %q, want only %v", got, err, f.Names(), want)
	}
	raw := make([]byte, got.Bytes()+1)
	if n, err := got.Source.ReadAt(raw, 0); int64(n) != got.Bytes() || err == nil {
		t.Fatalf("read %d bytes (%v), want %d and the end", n, err, got.Bytes())
	}
	decoded := make([]float32, got.Len())
	quant.Decode(got.Type, decoded, raw)
	if !slices.Equal(decoded, values) {
		t.Errorf("got the values %v…, want %v…", decoded[:min(4, len(values))], values[:min(4, len(values))])
	}
	start := max(got.Bytes()-700, 0)
	if err := iotest.TestReader(io.NewSectionReader(got.Source, start, got.Bytes()-start), raw[start:got.Bytes()]); err != nil {
		t.Error(err)
	}
}

// e4m3 follows the OCP's specification of 8-bit floats.
func e4m3(b byte) float32 {
	exponent, fraction := int(b>>3&15), float64(b&7)/8
	if exponent > 0 {
		exponent, fraction = exponent-1, fraction+1
	}
	return float32(math.Ldexp(fraction, exponent-6)) * float32(1-2*int(b>>7))
}

func TestFP8WeightsComeWithTheirScalesFoldedIn(t *testing.T) {
	for _, c := range []struct {
		weights, scales, dtype string
		shape, scaleShape      []int64
		box                    [3]int64 // experts, rows and columns
		want                   graph.Type
	}{
		{"a.weight", "a.weight_scale_inv", "F32", []int64{576, 1056}, []int64{5, 9}, [3]int64{1, 128, 128}, graph.F8_E4M3},
		{"a.weight", "a.weight_scale_inv", "BF16", []int64{3, 64}, nil, [3]int64{1, 3, 64}, graph.F8_E4M3},
		{"a.weight", "a.weight_scale_inv", "U8", []int64{3, 96}, []int64{3, 3}, [3]int64{1, 1, 32}, graph.F8_E4M3},
		{"a.weight", "a.weight_scale", "BF16", []int64{7, 96}, []int64{7, 1}, [3]int64{1, 1, 96}, graph.F8_E4M3},
		{"a.weight", "a.weight_scale", "F16", []int64{32, 32}, []int64{32}, [3]int64{1, 1, 32}, graph.F8_E4M3},
		{"a.weight", "a.qscale_weight", "F32", []int64{3, 64}, []int64{1}, [3]int64{1, 3, 64}, graph.F8_E4M3},
		{"a.weight", "a.scale", "F8_E8M0", []int64{192, 256}, []int64{2, 2}, [3]int64{1, 128, 128}, graph.F8_E4M3},
		{"a", "a_scale_inv", "F32", []int64{3, 130, 160}, []int64{3, 2, 2}, [3]int64{1, 128, 128}, graph.F8_E4M3},
		{"a", "a_scale_inv", "F32", []int64{3, 5, 32}, []int64{3}, [3]int64{1, 5, 32}, graph.F8_E4M3},
		{"a.weight", "a.weight_scale_inv", "F32", []int64{5, 150}, []int64{1, 2}, [3]int64{1, 128, 128}, graph.F32},
		{"a.weight", "a.weight_scale_inv", "F32", []int64{32, 64}, []int64{2, 4}, [3]int64{1, 16, 16}, graph.F32},
	} {
		t.Run(fmt.Sprint(c.scales, c.shape, c.scaleShape), func(t *testing.T) {
			data := bytes.ReplaceAll(between(0, 255, size(c.shape)), []byte{0x7f}, []byte{0x7e})
			scaleData, scales := between(110, 135, size(c.scaleShape)), make([]float32, size(c.scaleShape))
			for i, e := range scaleData {
				scales[i] = float32(math.Ldexp(1, int(e)-127))
			}
			if typ, ok := types[c.dtype]; ok {
				scaleData = make([]byte, typ.RowBytes(size(c.scaleShape)))
				quant.Random(typ, scaleData, rand.New(rand.NewPCG(1, 2)), 0.01)
				quant.Decode(typ, scales, scaleData)
			}
			shape := reversed(c.shape)
			cols, rows, want := shape[0], shape[1], make([]float32, len(data))
			across, down := (cols+c.box[2]-1)/c.box[2], (rows+c.box[1]-1)/c.box[1]
			for i := range int64(len(data)) {
				want[i] = e4m3(data[i]) * scales[(i/cols/rows*down+i/cols%rows/c.box[1])*across+i%cols/c.box[2]]
			}
			f := openWith(t, stored{c.weights, "F8_E4M3", c.shape, data}, stored{c.scales, c.dtype, c.scaleShape, scaleData},
				stored{"a.input_scale", "F32", nil, make([]byte, 4)})
			checkOnly(t, f, Tensor{Name: c.weights, Type: c.want, Shape: shape}, want)
		})
	}
}

func TestPublishedMXFP4IsRepackedIntoGGMLsBlocks(t *testing.T) {
	packed, exponents := between(0, 256, 2*3*4*16), between(120, 130, 2*3*4)
	want := make([]float32, 2*len(packed))
	for i := range want {
		q := packed[i/2] >> (i % 2 * 4)
		want[i] = float32(math.Ldexp([]float64{0, 0.5, 1, 1.5, 2, 3, 4, 6}[q&7], int(exponents[i/32])-127)) * float32(1-int(q>>2&2))
	}
	scaleShape := []int64{2, 3, 4}
	for _, c := range []struct {
		name            string
		weights, scales stored
	}{
		{"e.down_proj", stored{"e.down_proj_blocks", "U8", []int64{2, 3, 4, 16}, packed}, stored{"e.down_proj_scales", "U8", scaleShape, exponents}},
		{"w.weight", stored{"w.weight", "I8", []int64{2, 3, 64}, packed}, stored{"w.scale", "F8_E8M0", scaleShape, exponents}},
		{"w.weight", stored{"w.weight_packed", "U8", []int64{2, 3, 64}, packed}, stored{"w.weight_scale", "U8", scaleShape, exponents}},
	} {
		checkOnly(t, openWith(t, c.weights, c.scales), Tensor{Name: c.name, Type: graph.MXFP4, Shape: []int64{128, 3, 2}}, want)
	}
}

func TestScalesThatDoNotFitAreRefused(t *testing.T) {
	weights := stored{"a.weight", "F8_E4M3", []int64{96, 64}, make([]byte, 96*64)}
	packed := stored{"a.weight_packed", "U8", []int64{2, 16}, make([]byte, 32)}
	for cause, tensors := range map[string][]stored{
		"has no scale":      {weights},
		"do not cut":        {weights, {"a.weight_scale", "F32", []int64{5, 1}, make([]byte, 20)}},
		"scales of [2]":     {weights, {"a.weight_scale", "F32", []int64{2}, make([]byte, 8)}},
		"its shape needs 4": {weights, {"a.weight_scale", "F32", nil, make([]byte, 2)}},
		"is not MXFP4":      {packed, {"a.weight_scale", "F8_E4M3", []int64{2, 2}, make([]byte, 4)}},
		"for each 16 bytes": {packed, {"a.weight_scale", "U8", []int64{2, 2}, make([]byte, 4)}},
		"F8_E5M2":           {{"a.weight", "F8_E5M2", []int64{1}, []byte{0}}},
	} {
		if _, err := openWith(t, tensors...).Tensor("a.weight"); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got the error %v, want one that says %q", err, cause)
		}
	}
}

func TestAScaleBesideFloatWeightsIsATensorOfItsOwn(t *testing.T) {
	f := openWith(t, stored{"router.weight", "F32", nil, make([]byte, 4)}, stored{"router.scale", "F32", nil, make([]byte, 4)})
	if len(f.Names()) != 2 {
		t.Errorf("got the names %q", f.Names())
	}
}

func TestTheOriginChangesWithScalesInAnotherShard(t *testing.T) {
	dir := folder(t, map[string]string{
		indexName:       index,
		"1.safetensors": fileOf(stored{"w", "F8_E4M3", []int64{1, 32}, make([]byte, 32)}),
		"2.safetensors": fileOf(stored{"w_scale", "F32", nil, make([]byte, 4)}),
	})
	origin := func() graph.Origin {
		w, err := openIn(t, dir).Tensor("w")
		if err != nil {
			t.Fatal(err)
		}
		return w.Source.Origin()
	}
	before := origin()
	if origin() != before {
		t.Error("the same files gave another origin")
	}
	if err := os.Chtimes(filepath.Join(dir, "2.safetensors"), time.Time{}, time.Unix(1e9, 0)); err != nil || origin() == before {
		t.Errorf("the origin is still %v (%v)", before, err)
	}
}

func TestLongIntegersAreNarrowedUnlessTheyDoNotFit(t *testing.T) {
	table := func(values ...int64) *File {
		data, _ := binary.Append(nil, binary.LittleEndian, values) // integers cannot fail
		return openWith(t, stored{"t", "I64", []int64{1, int64(len(values))}, data})
	}
	checkOnly(t, table(5, -7, 1<<20), Tensor{Name: "t", Type: graph.I32, Shape: []int64{3, 1}}, []float32{5, -7, 1 << 20})
	wide, err := table(1 << 31).Tensor("t")
	if err == nil {
		_, err = wide.Source.ReadAt(make([]byte, 4), 0)
	}
	if err == nil || !strings.Contains(err.Error(), "2147483648") {
		t.Errorf("got the error %v", err)
	}
}

func TestDimensionsPastTheFourthAreFoldedIntoIt(t *testing.T) {
	f := openWith(t, stored{"conv", "F32", []int64{7, 3, 2, 4, 5}, make([]byte, 4*840)})
	checkOnly(t, f, Tensor{Name: "conv", Type: graph.F32, Shape: []int64{5, 4, 2, 21}}, make([]float32, 840))
}
