package gateway

import (
	"math"

	"github.com/weft/weft/graph"
)

// The lowerings of image encoders. An image is [width, height, channels, images].

// pair is two neighbouring parameters: across, then down.
func (n *node) pair(first int) [2]int64 {
	return [2]int64{int64(n.Params[first]), int64(n.Params[first+1])}
}

// lowerIm2Col takes only the shape of its first operand, the kernel.
func lowerIm2Col(t *translator, n *node) *graph.Tensor {
	x, kernel := t.floats(n.sources[1]), n.sources[0].Extents()
	p := graph.Patches{Kernel: [2]int64{kernel[0], kernel[1]}, Strides: n.pair(0), Padding: n.pair(2), Dilation: n.pair(4)}
	if oneAxis := n.Params[6] == 0; oneAxis {
		s := x.Shape()
		x = x.Reshape(s[0], 1, s[1], s[2])
		p.Kernel[1], p.Strides[1], p.Padding[1], p.Dilation[1] = 1, 1, 0, 1
	}
	return reshape(x.Im2Col(p, 0), n.shape())
}

func lowerPool(t *translator, n *node) *graph.Tensor {
	x, p := t.floats(n.sources[0]), graph.Patches{Kernel: n.pair(1), Strides: n.pair(3), Padding: n.pair(5)}
	switch {
	case 2*p.Padding[0] > p.Kernel[0] || 2*p.Padding[1] > p.Kernel[1]:
		return t.fail(unsupported("padding of more than half the window"))
	case n.Params[0] == 0:
		return x.MaxPool(p)
	}
	return x.AvgPool(p)
}

// The parameter of UPSCALE is a filter and flags.
const (
	filterMask     = 0xff
	filterBilinear = 1
	flagCorners    = 1 << 8 // the first and last pixels keep their places
	flagAntialias  = 1 << 9
)

// lowerResize fits learned position embeddings to an image. The bilinear filter is
// separable, so each axis is a product with a matrix.
func lowerResize(t *translator, n *node) *graph.Tensor {
	x, mode := t.floats(n.sources[0]), n.Params[0]
	switch from, to := x.Shape(), n.shape(); {
	case mode&filterMask != filterBilinear, mode&flagCorners != 0 && mode&flagAntialias != 0:
		return t.fail(unsupported("the filter %#x", mode))
	case from[2] != to[2] || from[3] != to[3]:
		return t.fail(unsupported("resizing the channels"))
	}
	for _, length := range n.Shape[:2] {
		x = t.b.MatMul(t.bilinear(x.Shape()[0].Max(), int64(length), mode), x).Transpose()
	}
	return x.Copy(graph.F32)
}

// bilinear is the matrix [from, to] of each old pixel's weight in each new one.
func (t *translator) bilinear(from, to int64, mode int32) *graph.Tensor {
	step, margin, reach := float64(from)/float64(to), 0.5, 1.0
	if mode&flagCorners != 0 {
		step, margin = float64(from-1)/float64(max(to-1, 1)), 0
	}
	if mode&flagAntialias != 0 {
		reach = max(step, 1)
	}
	weights := t.vector(from*to, func(i int64) float64 {
		centre := (float64(i/from)+margin)*step - margin
		return max(1-math.Abs(float64(i%from)-centre)/reach, 0)
	}).Reshape(graph.Dim(from), graph.Dim(to))
	return weights.Div(weights.Sum())
}
