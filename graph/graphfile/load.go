package graphfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/suggest"
)

const (
	version      = 1
	maxFileBytes = 4 << 20
	// maxItems bounds the work of walking a file, which aliases could otherwise
	// make exponential. No file without aliases reaches it.
	maxItems = maxFileBytes
)

// Load reads the graph file at path. The graph reads weights from the files
// that it names until the closer is closed.
func Load(path string) (*graph.Graph, io.Closer, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, nil, err
	}
	files := newTensorFiles(filepath.Dir(path))
	g, err := parse(text, files)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("%s: %w", path, err), files.Close())
	}
	return g, files, nil
}

// A loader turns a document into calls on a builder.
type loader struct {
	*document
	builder *graph.Builder
	files   *tensorFiles
	params  map[string]graph.Dim
	tensors map[string]*graph.Tensor
}

func parse(text []byte, files *tensorFiles) (*graph.Graph, error) {
	root, err := parseYAML(text)
	if err != nil {
		return nil, err
	}
	l := &loader{
		document: new(document), builder: graph.NewBuilder(), files: files,
		params: map[string]graph.Dim{}, tensors: map[string]*graph.Tensor{},
	}
	top := l.object(root)
	l.checkVersion(top)
	l.allow(top, "version", "params", "inputs", "state", "tensors", "nodes", "outputs")
	for name, n := range l.entries(top.get("params")) {
		l.params[name] = l.builder.Param(name, l.integer(n))
		l.check(n, l.builder.Err())
	}
	for name, n := range l.entries(top.get("inputs")) {
		l.declare(name, n, (*graph.Builder).Input)
	}
	for name, n := range l.entries(top.get("state")) {
		l.declare(name, n, (*graph.Builder).State)
	}
	for name, n := range l.entries(top.get("tensors")) {
		l.constant(name, n)
	}
	for n := range l.items(top.get("nodes")) {
		l.node(l.object(n))
	}
	for n := range l.items(top.get("outputs")) {
		l.builder.Output(l.text(n), l.lookup(n))
		l.check(n, l.builder.Err())
	}
	if l.err != nil {
		return nil, l.err
	}
	return l.builder.Build()
}

var unquotedPin = regexp.MustCompile(`\bon: +#\d`)

const quotePin = `put the place in quotes, as in on: "#0", because a bare # starts a comment`

func parseYAML(text []byte) (*yaml.Node, error) {
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("a graph file has at most %d MiB: keep large tensors in .npy, safetensors or GGUF files, and name those in it", maxFileBytes>>20)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var first, second yaml.Node
	err := decoder.Decode(&first)
	if errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("the file is empty: start it with version: %d", version)
	}
	if err == nil {
		if err = decoder.Decode(&second); errors.Is(err, io.EOF) || err == nil && isNull(second.Content[0]) {
			return first.Content[0], nil
		}
	}
	if err == nil {
		return nil, fmt.Errorf("line %d: a second document starts here: keep one graph in each file", second.Line)
	}
	fix := "the file must be YAML or JSON"
	if unquotedPin.Match(text) {
		fix = quotePin
	}
	return nil, fmt.Errorf("%s: %s", strings.TrimPrefix(err.Error(), "yaml: "), fix)
}

// checkVersion comes before all else, since a later version may have other keys.
func (l *loader) checkVersion(top object) {
	n := top.get("version")
	if n == nil {
		l.failf(top.node, "the version is missing: start the file with version: %d", version)
	} else if got := l.integer(n); got != version {
		l.failf(n, "the file is version %d, and this weft reads version %d: upgrade weft, or correct the version", got, version)
	}
}

// declare adds an input or state.
func (l *loader) declare(name string, n *yaml.Node, add func(*graph.Builder, string, graph.Type, ...graph.Dim) *graph.Tensor) {
	o := l.object(n)
	l.allow(o, "type", "shape", "on")
	l.define(name, n, add(l.pinned(o), name, l.elementType(o.get("type")), l.shape(l.require(o, "shape"))...))
}

// define records what the builder made of the entry at n, or why it made nothing.
func (l *loader) define(name string, n *yaml.Node, t *graph.Tensor) {
	if l.tensors[name] != nil {
		l.failf(n, "the name %.40q is taken: give each input, state, tensor and node its own", name)
	}
	l.check(n, l.builder.Err())
	l.tensors[name] = t
}

func (l *loader) lookup(n *yaml.Node) *graph.Tensor {
	name := l.text(n)
	t := l.tensors[name]
	if t == nil && l.err == nil {
		l.failf(n, "nothing named %.40q is defined before this: %s", name, suggest.Hint(name, slices.Collect(maps.Keys(l.tensors))))
	}
	return t
}

// pinned returns the builder for the place under o's key "on".
func (l *loader) pinned(o object) *graph.Builder {
	n, present := o.fields["on"]
	if !present {
		return l.builder
	}
	if isNull(n) {
		l.failf(n, "on has no value: %s", quotePin)
	}
	return l.builder.On(l.text(n))
}

// elementType is F32 for an absent node.
func (l *loader) elementType(n *yaml.Node) graph.Type {
	if n == nil {
		return graph.F32
	}
	t, err := graph.ParseType(l.text(n))
	l.check(n, err)
	return t
}

// shape reads a list of lengths and parameters.
func (l *loader) shape(n *yaml.Node) []graph.Dim {
	var dims []graph.Dim
	for item := range l.items(n) {
		word := l.text(item)
		dim, isParam := l.params[word]
		if !isParam {
			if strings.Trim(word, "+-.0123456789") != "" {
				l.failf(item, "%.40q is not declared under params: %s", word, suggest.Hint(word, slices.Collect(maps.Keys(l.params))))
			}
			if dim = graph.Dim(l.integer(item)); dim < 1 || dim > math.MaxInt32 {
				l.failf(item, "a length must be from 1 to %d, or the name of a parameter, not %s", math.MaxInt32, word)
			}
		}
		if dims = append(dims, dim); len(dims) > graph.MaxRank {
			l.failf(n, "a shape has at most %d dimensions", graph.MaxRank)
		}
	}
	return dims
}
