package nn

import (
	"fmt"
	"image"

	"github.com/weft/weft/graph"
)

// Patching says how an encoder's image is cut up.
type Patching struct {
	PatchValues int64 // in a patch: its pixels times three
	Merge       int   // a square of patches with this side gives one row
	MaxRows     int
	Fixed       bool // every image gives MaxRows
}

// EncoderNetwork is an image encoder's graph, which has no state. Each output is f32 [width, rows].
type EncoderNetwork struct {
	Graph *graph.Graph
	feeds map[string]func(grid image.Point) graph.Data
}

// EncoderLabel is the label of an encoder's graph, by which a pin can single it out.
const EncoderLabel = "encoder"

const inputPixels = "pixels"

// Inputs returns those of a run on a grid of patches, whose values come patch by patch, across and then down.
func (n *EncoderNetwork) Inputs(grid image.Point, pixels []float32) map[string]graph.Data {
	patches := int64(grid.X * grid.Y)
	in := map[string]graph.Data{inputPixels: graph.Floats(pixels, int64(len(pixels))/patches, patches)}
	for name, feed := range n.feeds {
		in[name] = feed(grid)
	}
	return in
}

// Encoder is the forward pass of an image encoder, as it is being built. Its scope is the tower's, "v.".
type Encoder struct {
	Scope
	Pixels *graph.Tensor // f32 [patch values, patches]

	merge   int
	rows    graph.Dim
	network *EncoderNetwork
}

// BuildEncoder returns the graph of a forward pass, which gives the rows for the prompt and then any for Images.Deep.
func BuildEncoder(c Config, weights Weights, patching Patching, forward func(Encoder) []*graph.Tensor) (*EncoderNetwork, error) {
	b := graph.NewBuilder()
	p := &pass{Config: c, Builder: b, weights: weights, inputs: map[string]*graph.Tensor{}, declared: map[string]*graph.Tensor{}, constants: map[string][]constant{}}
	n := &EncoderNetwork{feeds: map[string]func(image.Point) graph.Data{}}
	rows, patches := graph.Dim(patching.MaxRows), graph.Dim(patching.MaxRows*patching.Merge*patching.Merge)
	if !patching.Fixed {
		rows, patches = b.Param("rows", rows.Max()), b.Param("patches", patches.Max())
	}
	pixels := b.Input(inputPixels, graph.F32, graph.Dim(patching.PatchValues), patches)
	for i, x := range forward(Encoder{Scope{p, -1, "v."}, pixels, patching.Merge, rows, n}) {
		b.Output(fmt.Sprint("rows.", i), x)
	}
	if p.err != nil {
		return nil, p.err
	}
	g, err := b.Build()
	if err != nil {
		return nil, fmt.Errorf("the tensors do not fit the encoder's configuration: %w", err)
	}
	n.Graph = g.WithLabel(EncoderLabel)
	return n, nil
}

// Within returns the scope whose names start with prefix, such as the projector's "mm.".
func (e Encoder) Within(prefix string) Scope { return Scope{e.pass, -1, prefix} }

func (e Encoder) feed(name string, t graph.Type, values func(grid image.Point) graph.Data, dims ...graph.Dim) *graph.Tensor {
	if e.inputs[name] == nil {
		e.inputs[name], e.network.feeds[name] = e.Builder.Input(name, t, dims...), values
	}
	return e.inputs[name]
}

func overGrid[T int32 | float32](grid image.Point, value func(at, grid image.Point) T) []T {
	values := make([]T, grid.X*grid.Y)
	for i := range values {
		values[i] = value(image.Pt(i%grid.X, i/grid.X), grid)
	}
	return values
}

// PatchIndices is an input, i32 [patches], that follows from each patch's place in the grid.
func (e Encoder) PatchIndices(name string, index func(at, grid image.Point) int32) *graph.Tensor {
	return e.feed(name, graph.I32, func(grid image.Point) graph.Data { return graph.Ints(overGrid(grid, index)) }, e.Pixels.Shape()[1])
}

// PatchFactors is the same for f32 [1, patches].
func (e Encoder) PatchFactors(name string, factor func(at, grid image.Point) float32) *graph.Tensor {
	values := func(grid image.Point) graph.Data {
		return graph.Floats(overGrid(grid, factor), 1, int64(grid.X*grid.Y))
	}
	return e.feed(name, graph.F32, values, 1, e.Pixels.Shape()[1])
}

// patchPositions is each patch's place Down or Across the grid.
func (e Encoder) patchPositions(axis Axis) *graph.Tensor {
	return e.PatchIndices(axisInput(axis), func(at, _ image.Point) int32 { return int32([axes]int{Down: at.Y, Across: at.X}[axis]) })
}

// RotatePatches turns pair i of each head, which is values i and i + len(frequencies), by the patch's place on axisOf[i].
func (e Encoder) RotatePatches(x *graph.Tensor, frequencies []float32, axisOf []Axis) *graph.Tensor {
	return e.rotateByAxes(x, frequencies, axisOf, true, e.patchPositions)
}

// WindowMask lets a patch see only the square, with so many patches on a side, in which it lies.
func (e Encoder) WindowMask(side int) *graph.Tensor {
	window := func(at, grid image.Point) float32 { return float32(at.Y/side*grid.X + at.X/side) }
	across := e.feed("windows.across", graph.F32, func(grid image.Point) graph.Data { return graph.Floats(overGrid(grid, window)) }, e.Pixels.Shape()[1])
	apart := across.Sub(e.PatchFactors("windows", window))
	return apart.Mul(apart).Scale(-1e9, 0).Copy(graph.F16) // which is −∞ unless it is 0
}

// AttendAll is attention in which every row sees every other that mask, which may be nil, does
// not hide. It takes heads, as QKV gives them, and returns them joined.
func (s Scope) AttendAll(q, k, v, mask *graph.Tensor, scale float32) *graph.Tensor {
	byHead := func(x *graph.Tensor) *graph.Tensor { return x.Permute(0, 2, 1) }
	return JoinHeads(s.Name("attention", s.Builder.MaskedAttention(byHead(q), byHead(k).Copy(graph.F16), byHead(v).Copy(graph.F16), mask, scale)))
}

// merged combines, across and then down, the rows of each square of patches.
func (e Encoder) merged(x *graph.Tensor, combine func(all, next *graph.Tensor) *graph.Tensor) (all *graph.Tensor) {
	for i := range e.merge * e.merge {
		member := func(square, squares image.Point) int32 {
			return int32((square.Y*e.merge+i/e.merge)*squares.X*e.merge + square.X*e.merge + i%e.merge)
		}
		indices := func(grid image.Point) graph.Data { return graph.Ints(overGrid(grid.Div(e.merge), member)) }
		if next := x.GetRows(e.feed(fmt.Sprint("merge.", i), graph.I32, indices, e.rows)); i == 0 {
			all = next
		} else {
			all = combine(all, next)
		}
	}
	return all
}

// JoinSquares makes one wide row of each square of patches.
func (e Encoder) JoinSquares(x *graph.Tensor) *graph.Tensor {
	return e.merged(x, func(all, next *graph.Tensor) *graph.Tensor { return all.Concat(next, 0) })
}

// AverageSquares is the mean of each square of patches.
func (e Encoder) AverageSquares(x *graph.Tensor) *graph.Tensor {
	return e.merged(x, (*graph.Tensor).Add).Scale(1/float32(e.merge*e.merge), 0)
}
