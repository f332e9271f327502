package nn

import (
	"fmt"
	"image"
	"slices"

	"github.com/weft/weft/graph"
)

// Images says how a network takes the rows of an image encoder.
type Images struct {
	// Deep is how many of the first layers have further rows added to their outputs.
	Deep int
	// Whole, if not 0, is the most rows of a span. They see each other in both
	// directions, so one run must compute them all.
	Whole int
	// CausalWhenFull leaves the layers without a window causal all the same.
	CausalWhenFull bool
	// Axes, if not nil, gives the axis by whose position each pair of a rope turns.
	Axes []Axis
}

// Axis is one of the positions that a row has in a model with several. In text they are equal.
type Axis int

// The axes.
const (
	Time Axis = iota
	Down
	Across
	axes
)

// ImageSpan is the rows of a sequence that one run of an encoder makes.
type ImageSpan struct {
	Start int
	Grid  image.Point // the rows lie across it, then down
	// Outputs are the encoder's. They may be nil in a run that has none of the span's rows.
	Outputs []graph.Data
}

// End is the position after the span.
func (s ImageSpan) End() int { return s.Start + s.Grid.X*s.Grid.Y }

// The inputs of a network that takes images.
const (
	inputIsText     = "is_text"      // f32 [1, rows]: 1, or 0 for an image's row
	inputImageOfRow = "image_of_row" // [rows]: a row of each imageInput; 0, which is zeros, for text
	inputLast       = "last"         // [rows]: see graph.Attention
)

// imageInput names f32 [width, image rows]: the embeddings, and then what each deep layer adds.
func imageInput(output int) string { return fmt.Sprint("image.", output) }

func axisInput(a Axis) string { return fmt.Sprint(InputPositions, ".", a) }

// imageRows has an encoder's output at an image's rows, and zeros at the others.
func (p *pass) imageRows(output int) *graph.Tensor {
	rows := p.Builder.Input(imageInput(output), graph.F32, graph.Dim(p.Width), p.Builder.Param("image_rows", int64(p.Limits.Batch)+1))
	return rows.GetRows(p.input(inputImageOfRow, p.Tokens.Shape()[0]))
}

// withImages replaces the embeddings of images' rows, and leaves the others' bits as they are.
func (p *pass) withImages(x *graph.Tensor) *graph.Tensor {
	if p.Limits.Images == nil {
		return x
	}
	return x.Mul(p.Builder.Input(inputIsText, graph.F32, 1, p.Tokens.Shape()[0])).Add(p.imageRows(0))
}

// AddImageFeatures adds to a layer's output what the encoder has for that layer, if anything.
func (s Scope) AddImageFeatures(x *graph.Tensor) *graph.Tensor {
	if s.Limits.Images == nil || s.Index >= s.Limits.Images.Deep {
		return x
	}
	return x.Add(s.Prune(s.imageRows(1 + s.Index)))
}

// lastSeen is graph.Attention's Last for a layer with the given window.
func (p *pass) lastSeen(window int64) *graph.Tensor {
	if p.inputs[inputPickedPositions] != nil { // only picked rows are left, and none is an image's
		return nil
	}
	if images := p.Limits.Images; images == nil || images.Whole == 0 || images.CausalWhenFull && window == 0 {
		return nil
	}
	return p.input(inputLast, p.Tokens.Shape()[0])
}

// rotateByAxes turns each pair by its own axis. A frequency of 0 leaves a pair's bits alone.
func (p *pass) rotateByAxes(x *graph.Tensor, frequencies []float32, axisOf []Axis, halves bool, positions func(Axis) *graph.Tensor) *graph.Tensor {
	for axis := range axes {
		own := make([]float32, len(frequencies))
		for i, f := range frequencies {
			if i < len(axisOf) && axisOf[i] == axis || i >= len(axisOf) && axis == Time {
				own[i] = f
			}
		}
		if slices.Max(own) > 0 {
			x = x.RoPE(positions(axis), p.Constant("rope_frequencies", own...), halves)
		}
	}
	return x
}

// SetImages gives the spans, in order, of the sequence that was added last.
func (b *Batch) SetImages(spans []ImageSpan) {
	if b.images == nil {
		b.images = map[int32][]ImageSpan{}
	}
	b.images[int32(len(b.placements)-1)] = spans
}

// locate returns the span that has a position, or nil, and the position on each axis.
// An image takes as many of those as its longer side has rows.
func locate(spans []ImageSpan, position int) (*ImageSpan, [axes]int) {
	saved := 0
	for i, s := range spans {
		if position < s.Start {
			break
		}
		if start, row := s.Start-saved, position-s.Start; position < s.End() {
			return &spans[i], [axes]int{Time: start, Down: start + row/s.Grid.X, Across: start + row%s.Grid.X}
		}
		saved += s.End() - s.Start - max(s.Grid.X, s.Grid.Y)
	}
	return nil, [axes]int{position - saved, position - saved, position - saved}
}

func (b *Batch) addImageInputs(n *Network, in map[string]graph.Data) {
	tokens, last := slices.Clone(b.tokens), slices.Clone(b.positions)
	isText, imageOfRow := slices.Repeat([]float32{1}, b.Rows()), make([]int32, b.Rows())
	var positions [axes][]int32
	width, outputs := n.Graph.Lookup(imageInput(0)).Shape()[0].Max(), make([]graph.Data, 1+n.Limits.Images.Deep)
	for i := range outputs {
		outputs[i] = graph.Floats(make([]float32, width), width, 1)
	}
	for row, position := range b.positions {
		span, at := locate(b.images[b.sequences[row]], int(position))
		for axis := range axes {
			positions[axis] = append(positions[axis], int32(at[axis]))
		}
		if span == nil {
			continue
		}
		// Token 0 is the padding, which Gemma 4 looks up for an image's rows in its tables for each layer.
		tokens[row], isText[row], imageOfRow[row], last[row] = 0, 0, int32(outputs[0].Shape[1]), int32(span.End()-1)
		for i := range outputs {
			outputs[i].Bytes = append(outputs[i].Bytes, Row(span.Outputs[i], int(position)-span.Start)...)
			outputs[i].Shape[1]++
		}
	}
	in[InputTokens], in[inputIsText], in[inputImageOfRow] = graph.Ints(tokens), graph.Floats(isText, 1, int64(b.Rows())), graph.Ints(imageOfRow)
	optional := map[string]graph.Data{inputLast: graph.Ints(last)}
	for axis := range axes {
		optional[axisInput(axis)] = graph.Ints(positions[axis])
	}
	for i, rows := range outputs {
		optional[imageInput(i)] = rows
	}
	for name, data := range optional {
		if n.Graph.Lookup(name) != nil {
			in[name] = data
		}
	}
}
