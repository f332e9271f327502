package npy

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
)

func file(descr, shape string, data ...byte) []byte {
	text := "{'shape': (" + shape + "), 'fortran_order': False, 'descr': " + descr + "}\n"
	return slices.Concat(binary.LittleEndian.AppendUint16([]byte(magic+"\x01\x00"), uint16(len(text))), []byte(text), data)
}

// NumPy wrote each file in testdata from arange(-12, 12).reshape(2, 3, 4).
func TestEveryLayoutThatNumPyWritesReadsAlike(t *testing.T) {
	values := make([]float32, 24)
	for i := range values {
		values[i] = float32(i - 12)
	}
	want := graph.Floats(values, 4, 3, 2)
	for name, nearest := range map[string]graph.Type{
		"f16": graph.F16, "f32-version3": graph.F32, "f64-fortran": graph.F32, "i8": graph.I32, "i64-big-endian": graph.I32,
	} {
		path := filepath.Join("testdata", name+".npy")
		if got, err := ReadFileAs(path, graph.F32); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v %v, %v", name, got.Shape, got.Floats(), err)
		}
		if got, err := ReadFile(path); err != nil || got.Type != nearest {
			t.Errorf("%s: read as %s, %v; want %s", name, got.Type, err, nearest)
		}
	}
}

func TestWhatIsWrittenReadsBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.npy")
	for _, c := range [][2]graph.Data{
		{graph.Ints([]int32{1<<31 - 1, -5}), graph.Ints([]int32{1<<31 - 1, -5})},
		{graph.Floats(make([]float32, 3000), 1000, 3), graph.Floats(make([]float32, 3000), 1000, 3)},
		{graph.Floats(nil, 4, 0), graph.Floats(nil, 4, 0)},
		{{Type: graph.BF16, Shape: []int64{1}, Bytes: []byte{0xc0, 0x3f}}, graph.Floats([]float32{1.5})},
	} {
		if err := WriteFile(path, c[0]); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadFile(path); err != nil || !reflect.DeepEqual(got, c[1]) {
			t.Errorf("%s %v: read back %s %v, %v", c[0].Type, c[0].Shape, got.Type, got.Shape, err)
		}
	}
}

func TestBadFilesAreRefusedWithTheCause(t *testing.T) {
	for want, data := range map[string][]byte{
		"not a .npy file":         []byte("PK\x03\x04 an .npz archive"),
		"version 9":               []byte(magic + "\x09\x00"),
		"the limit is 65536":      []byte(magic + "\x02\x00\xff\xff\xff\xff"),
		"cut off":                 file("'<f4'", "1000000000,", 1, 2),
		"past the limit":          file("'<f4'", "4294967296, 4294967296"),
		"5 dimensions":            file("'<f4'", "1,1,1,1,1"),
		"save floats or integers": file("'|O'", "1,"),
		"plain array":             file("[('x', '<f4')]", "1,"),
		"not a value of type i32": file("'<u4'", "", 0, 0, 0, 0x80),
		"not a value of type f32": file("'>f8'", "", 0x7f, 0, 0, 0, 0, 0, 0, 0),
	} {
		if _, err := read(bytes.NewReader(data), int64(len(data)), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	seed, err := os.ReadFile("testdata/f64-fortran.npy")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Add(file("'>i2'", "2, 1", 0, 1, 0, 2))
	f.Fuzz(func(t *testing.T, data []byte) {
		d, err := read(bytes.NewReader(data), int64(len(data)), nil)
		if err != nil {
			return
		}
		size := d.Type.BlockBytes()
		for _, length := range d.Shape {
			size *= length
		}
		if size != int64(len(d.Bytes)) {
			t.Errorf("%s %v has %d bytes", d.Type, d.Shape, len(d.Bytes))
		}
	})
}
