package graphfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/npy"
)

var matrix = graph.Floats([]float32{1, 2, 3, 4, 5, 6}, 3, 2)

// load saves text beside a file of each format that holds matrix, named "w".
func load(t *testing.T, text string) (*graph.Graph, error) {
	t.Helper()
	dir := t.TempDir()
	header := `{"w":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}`
	safetensors := slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), matrix.Bytes)
	var model bytes.Buffer
	err := errors.Join(
		gguf.Write(&model, new(gguf.Metadata), []gguf.Tensor{{Name: "w", Shape: matrix.Shape}}, func(w io.Writer, _ gguf.Tensor) error {
			_, err := w.Write(matrix.Bytes)
			return err
		}),
		os.WriteFile(filepath.Join(dir, "m.gguf"), model.Bytes(), 0o600),
		os.WriteFile(filepath.Join(dir, "m.safetensors"), safetensors, 0o600),
		npy.WriteFile(filepath.Join(dir, "m.NPY"), matrix),
		os.WriteFile(filepath.Join(dir, "g.yaml"), []byte(text), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	g, files, err := Load(filepath.Join(dir, "g.yaml"))
	if err == nil {
		t.Cleanup(func() { files.Close() })
	}
	return g, err
}

func mustLoad(t *testing.T, text string) *graph.Graph {
	t.Helper()
	g, err := load(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func weightBytes(t *testing.T, n *graph.Node) []byte {
	t.Helper()
	data, err := io.ReadAll(io.NewSectionReader(n.Source(), 0, n.MaxBytes()))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestEveryWayToGiveATensorAgrees(t *testing.T) {
	for _, entry := range []string{
		"[[1, 2, 3], [4, 5.0, 6e0]]",
		"{shape: [3, 2], values: [1, 2, 3, 4, 5, 6]}",
		"{shape: [3, 2], type: F32, values: [[1, 2, 3], [4, 5, 6]]}",
		"{file: m.NPY}",
		"{file: m.safetensors}",
		"{file: m.gguf, tensor: w, type: f32}",
	} {
		w := mustLoad(t, "version: 1\ntensors:\n  w: "+entry+"\noutputs: [w]").Lookup("w")
		if w.Shape() != (graph.Shape{3, 2, 1, 1}) || !bytes.Equal(weightBytes(t, w), matrix.Bytes) {
			t.Errorf("%s: got %s %v", entry, w.Shape(), weightBytes(t, w))
		}
	}
}

func TestValuesTakeTheGivenType(t *testing.T) {
	g := mustLoad(t, `
version: 1
tensors: {i: {type: i32, values: 16777217}, h: {type: f16, values: [1, -.inf]}, n: {file: m.NPY, type: i32}}
outputs: [i, h, n]`)
	for name, want := range map[string][]byte{
		"i": {1, 0, 0, 1},
		"h": {0, 0x3c, 0, 0xfc},
		"n": graph.Ints([]int32{1, 2, 3, 4, 5, 6}).Bytes,
	} {
		if got := weightBytes(t, g.Lookup(name)); !bytes.Equal(got, want) {
			t.Errorf("%s: got % x, want % x", name, got, want)
		}
	}
}

const everyAttribute = `version: 1
params: {rows: 8}
inputs:
  x: {shape: [16, rows], on: attic}
  at: &indices {type: i32, shape: [rows]}
  seq: *indices
state:
  cache: {type: f16, shape: [256, 2, 4, 1]}
tensors:
  freq: [1, 0.1]
  pages: {type: i32, values: [0]}
nodes:
  - {name: norm, op: rms_norm, args: [x]}
  - {name: heads, op: reshape, args: [norm], shape: [4, 4, rows]}
  - {name: q, op: rope, args: [heads, at, freq], halves: true}
  - {name: att, op: attention, args: [q, q, q, cache, at, seq, pages], window: 5, on: "#1"}
  - {name: up, op: scale, args: [att], bias: 2}
  - {name: part, op: slice, args: [up], axis: 1, start: 1, count: 2}
  - {name: turned, op: permute, args: [part], order: [1, 0, 2, 3]}
  - {name: half, op: copy, args: [turned], type: f16}
  - {name: second, op: view, args: [freq], offset: 4, shape: [1], strides: [4]}
outputs: [second, half]
`

func buildEveryAttribute() (*graph.Graph, error) {
	b := graph.NewBuilder()
	rows := b.Param("rows", 8)
	x := b.On("attic").Input("x", graph.F32, 16, rows).On("")
	at, seq := b.Input("at", graph.I32, rows), b.Input("seq", graph.I32, rows)
	cache := b.Cache("cache", graph.F16, 4, 4, 1)
	freq, pages := b.Constant("freq", graph.Floats([]float32{1, 0.1})), b.Constant("pages", graph.Ints([]int32{0}))
	q := x.RMSNorm(nil, 1e-5).Named("norm").Reshape(4, 4, rows).Named("heads").RoPE(at, freq, true).Named("q")
	att := b.On("#1").Attention(graph.Attention{
		Queries: q, Keys: q, Values: q, Cache: cache, Positions: at, Sequences: seq, Pages: pages, Scale: 0.5, Window: 5,
	}).Named("att").On("")
	half := att.Scale(1, 2).Named("up").Slice(1, 1, 2).Named("part").Permute(1, 0, 2, 3).Named("turned").Copy(graph.F16).Named("half")
	b.Output("second", freq.View(4, []graph.Dim{1}, []int64{4}).Named("second"))
	b.Output("half", half)
	return b.Build()
}

func encode(t *testing.T, g *graph.Graph) []byte {
	t.Helper()
	data, err := g.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestAFileBuildsWhatTheBuilderDoesHoweverItWasSaved(t *testing.T) {
	want, err := buildEveryAttribute()
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"plain":    everyAttribute,
		"windows":  "\ufeff" + strings.ReplaceAll(everyAttribute, "\n", "\r\n"),
		"capitals": strings.NewReplacer("op: rope", "Op: RoPE", "nodes", "NODES", "true", "True").Replace(everyAttribute),
		"markers":  "---\n" + everyAttribute + "---\n",
	} {
		if got := mustLoad(t, text); !bytes.Equal(encode(t, got), encode(t, want)) {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got.DOT(nil), want.DOT(nil))
		}
	}
}

func TestJSONReadsLikeYAML(t *testing.T) {
	json := mustLoad(t, "{\n\t\"outputs\":[\"y\"],\n\t\"nodes\":[{\"args\":[\"a\"],\"name\":\"y\",\"op\":\"top_k\",\"count\":2.0}],\n\t\"tensors\":{\"a\":[1,-2E3]},\"version\":1\n}")
	yaml := mustLoad(t, "version: 1\ntensors: {a: [1, -2000]}\nnodes: [{name: y, op: top_k, args: [a], count: 2}]\noutputs: [y]")
	if !bytes.Equal(encode(t, json), encode(t, yaml)) || !bytes.Equal(weightBytes(t, json.Lookup("a")), weightBytes(t, yaml.Lookup("a"))) {
		t.Errorf("got\n%s\nwant\n%s", json.DOT(nil), yaml.DOT(nil))
	}
}

func TestMistakesNameTheFileTheLineAndTheFix(t *testing.T) {
	tensor := func(entry string) string { return "version: 1\ntensors:\n  a: " + entry }
	node := func(entry string) string { return tensor("[1, 2]\n  bias: [1, 2, 3]\nnodes:\n  - " + entry) }
	hundred := func(item string) string { return "[" + strings.Repeat(item+",", 100) + "]" }
	bomb := "[&c [&b [&a " + hundred("1") + ", " + hundred("*a")[1:] + ", " + hundred("*b")[1:] + ", " + hundred("*c")[1:]
	for _, c := range [][2]string{
		{"", "the file is empty"},
		{"[1]", "line 1: want keys and values"},
		{"outputs: []", "line 1: the version is missing"},
		{"loops: []\nversion: 2", "line 2: the file is version 2"},
		{"version: 1\nnode: []", `line 2: unknown key "node": did you mean "nodes"?`},
		{"version: 1\nVersion: 1", `line 2: the key "version" is given twice`},
		{"version: 1\n---\nversion: 1", "line 2: a second document"},
		{"version: 1", "the graph has no outputs"},
		{"version: 1\nparams: {rows: 4}\ninputs: {x: {shape: [row]}}", `line 3: "row" is not declared under params: did you mean "rows"?`},
		{"version: 1\ninputs: {x: {shape: [-1]}}", "line 2: a length must be from 1 to 2147483647"},
		{"version: 1\ninputs: {x: {type: f32}}", `line 2: "shape" is missing`},
		{tensor("[[1, 2],\n    [3]]"), "line 4: want a list of 2, not of 1"},
		{tensor("[[1], 2]"), `line 3: want a list of 1, not "2"`},
		{tensor("[1, [2]]"), "line 3: want a number, not a list"},
		{tensor("[1 2]"), `line 3: want a number, not "1 2"`},
		{tensor("[]"), "line 3: the list is empty"},
		{tensor("[1e39]"), "line 3: element 0 is 1e+39"},
		{tensor("&loop [*loop]"), "line 3: lists nest at most 4 deep"},
		{tensor(bomb), "line 3: aliases expand to more than"},
		{tensor(""), `line 3: tensor "a" needs either values or a file`},
		{tensor("1\n  a: 2"), `line 4: the name "a" is taken`},
		{tensor("{type: i32, values: [1.5]}"), "line 3: element 0 is 1.5"},
		{tensor("{type: q8_0, values: [1]}"), "line 3: q8_0 needs rows that are a multiple of 32"},
		{tensor("{shape: [2, 2], values: [1]}"), "line 3: the shape [2 2] holds 4 values, and there are 1"},
		{tensor("{shape: [1, 2], values: [[1, 2]]}"), "line 3: the lists have the shape [2 1], not [1 2]: a shape is written innermost first"},
		{tensor("{file: m.gguf, tensor: ww}"), `has no tensor "ww": did you mean "w"?`},
		{tensor("{file: m.gguf, tensor: w, type: f16}"), "convert it with a copy node"},
		{tensor("{file: m.pt}"), "must end in .npy"},
		{tensor("{file: absent.npy}"), "absent.npy"},
		{node("{name: y, op: sofmax, args: [a]}"), `line 6: unknown op "sofmax": did you mean "softmax"?`},
		{node("{name: y, op: input, args: []}"), `line 6: unknown op "input"`},
		{node("{name: y, op: scale, args: [a], scal: 2}"), `line 6: unknown key "scal": did you mean "scale"?`},
		{node("{name: y, op: add, args: [a, bais]}"), `line 6: nothing named "bais" is defined before this: did you mean "bias"?`},
		{node("{name: y, op: add, args: [a, bias]}"), "do not broadcast"},
		{node("{name: y, op: add, args: [a]}"), "got 1 operands"},
		{node("{name: a, op: relu, args: [a]}"), `line 6: the name "a" is taken`},
		{node("{name: y, op: relu, args: [a], on: #0}"), "put the place in quotes"},
		{node("name: y\n    op: relu\n    args: [a]\n    on: #0"), "line 9: on has no value: put the place in quotes"},
		{strings.Repeat("[", 1<<20), "exceeded max depth"},
		{strings.Repeat(" ", maxFileBytes+1), "at most 4 MiB"},
	} {
		if _, err := load(t, c[0]); err == nil || !strings.Contains(err.Error(), c[1]) || !strings.Contains(err.Error(), "g.yaml: ") {
			t.Errorf("%.90q:\ngot  %v\nwant %s", c[0], err, c[1])
		}
	}
}

func TestTheManualListsEveryOpAndAttribute(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference/graph-file.md")
	if err != nil {
		t.Fatal(err)
	}
	rows := strings.Split(string(manual), "\n|")
	for _, op := range opNames() {
		if !slices.ContainsFunc(rows, func(row string) bool {
			return !slices.ContainsFunc(append(graph.Op(op).Attributes(), op), func(word string) bool {
				return !strings.Contains(row, fmt.Sprintf("`%s`", word))
			})
		}) {
			t.Errorf("no row has %s and its attributes %v", op, graph.Op(op).Attributes())
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(everyAttribute))
	f.Add([]byte(`{"version": 1, "tensors": {"a": {"shape": [1, 2], "values": [1, 2]}, "b": [[1], [2]]}, "outputs": ["a"]}`))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text []byte) {
		files := newTensorFiles(dir)
		defer files.Close()
		g, err := parse(text, files)
		if err != nil {
			return
		}
		if _, err := graph.Decode(encode(t, g)); err != nil {
			t.Errorf("a worker would refuse the graph: %v", err)
		}
	})
}

func TestMergeKeysFillInWhatAMappingLeavesOut(t *testing.T) {
	const start = "version: 1\ntensors: {w: [1, 2]}\noutputs: [c]\nnodes:\n"
	merged := mustLoad(t, start+`
  - &first {name: a, op: scale, args: [w], scale: 2}
  - &second {Name: b, <<: *first, args: [a], bias: 1}
  - {<<: [{scale: 3}, *second], name: c, args: [b]}`)
	written := mustLoad(t, start+`
  - {name: a, op: scale, args: [w], scale: 2}
  - {name: b, op: scale, args: [a], scale: 2, bias: 1}
  - {name: c, op: scale, args: [b], scale: 3, bias: 1}`)
	got, _ := merged.MarshalBinary()
	if want, err := written.MarshalBinary(); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the graphs differ (%v)", err)
	}
	for node, want := range map[string]string{
		"- &c {<<: *c, name: c}":                           "nest more than 32 deep",
		"- {<<: 3, name: c}":                               "want keys and values",
		"- {<<: {scal: 2}, name: c, op: scale, args: [w]}": `unknown key "scal"`,
	} {
		if _, err := load(t, start+node); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", node, err, want)
		}
	}
}
