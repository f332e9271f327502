package devicetest

import (
	"math"

	"github.com/weft/weft/graph"
)

// pixel finds where the element of im2col's result at c comes from, unless that is padding.
func pixel(p graph.Patches, image array, c graph.Extents) (index int64, inside bool) {
	across, down, channel := c[0]%p.Kernel[0], c[0]/p.Kernel[0]%p.Kernel[1], c[0]/p.Kernel[0]/p.Kernel[1]
	x := c[1]*p.Strides[0] + across*p.Dilation[0] - p.Padding[0]
	y := c[2]*p.Strides[1] + down*p.Dilation[1] - p.Padding[1]
	return image.index(graph.Extents{x, y, channel, c[3]}), x >= 0 && x < image.extents[0] && y >= 0 && y < image.extents[1]
}

func defineIm2Col(n *graph.Node, out array, in []array) {
	for i := range out.extents.Elements() {
		out.at[i] = number{value: float64(n.Attrs().Bias)}
		if at, inside := pixel(n.Patches(), in[0], coordinates(out.extents, i)); inside {
			out.at[i] = in[0].at[at]
		}
	}
}

func defineCol2Im(n *graph.Node, out array, in []array) {
	terms := make([][]number, len(out.at))
	for i, x := range in[0].at {
		if at, inside := pixel(n.Patches(), out, coordinates(in[0].extents, int64(i))); inside {
			terms[at] = append(terms[at], x)
		}
	}
	for i := range out.at {
		out.at[i] = sum(terms[i])
	}
}

func definePool(n *graph.Node, out array, in []array) {
	p := n.Patches()
	taps := p.Kernel[0] * p.Kernel[1]
	for i := range out.extents.Elements() {
		c, window, most := coordinates(out.extents, i), make([]number, taps), number{value: math.Inf(-1)}
		for tap := range taps {
			if at, inside := pixel(p, in[0], graph.Extents{c[2]*taps + tap, c[0], c[1], c[3]}); inside {
				window[tap] = in[0].at[at]
				if most.slack = max(most.slack, window[tap].slack); window[tap].value > most.value {
					most.value = window[tap].value
				}
			}
		}
		if out.at[i] = most; n.Op() == graph.OpAvgPool {
			out.at[i] = mean(window)
		}
	}
}

func imageScenarios() []*scenario {
	type pair = [2]int64
	pools := []graph.Patches{
		{Kernel: pair{2, 2}},
		{Kernel: pair{3, 2}, Strides: pair{2, 1}, Padding: pair{1, 1}},
		{Kernel: pair{1, 3}, Strides: pair{4, 2}},
		{Kernel: pair{13, 9}},
	}
	dilated := append([]graph.Patches{{Kernel: pair{2, 3}, Strides: pair{3, 2}, Padding: pair{4, 1}, Dilation: pair{2, 3}}}, pools...)
	each := func(name string, patches []graph.Patches, f func(*scenario, *graph.Tensor, graph.Patches) *graph.Tensor) *scenario {
		return newScenario(name, func(s *scenario) {
			images := []*graph.Tensor{s.floats(13, 9, 3, s.param(2, 2, 0, 1)), s.floats(16, 2, 9).Slice(0, 1, 13).Permute(0, 2, 1)}
			for _, p := range patches {
				s.out(f(s, images[0], p), f(s, images[1], p))
			}
		})
	}
	return []*scenario{
		each("im2col", dilated, func(_ *scenario, x *graph.Tensor, p graph.Patches) *graph.Tensor { return x.Im2Col(p, -7) }),
		each("col2im", dilated, func(s *scenario, x *graph.Tensor, p graph.Patches) *graph.Tensor {
			shape := x.Im2Col(p, 0).Shape()
			return s.floats(shape[:]...).Col2Im(p, 13, 9)
		}),
		each("max_pool", pools, func(_ *scenario, x *graph.Tensor, p graph.Patches) *graph.Tensor { return x.MaxPool(p) }),
		each("avg_pool", pools, func(_ *scenario, x *graph.Tensor, p graph.Patches) *graph.Tensor { return x.AvgPool(p) }),
		newScenario("max_pool/extremes", func(s *scenario) {
			s.out(s.input(graph.F32, oneOf(notANumber, -infinity, notANumber, -3, infinity), 9, 4).MaxPool(pools[1]))
		}),
	}
}
