package graph

import (
	"math"
	"testing"
)

func TestImpossibleWindowsAreRefused(t *testing.T) {
	pool := func(a Attrs) recipe { return func(s sketch) *Tensor { return s.Apply(OpMaxPool, a, s.f32(8, 8)) } }
	two := []int64{2, 2}
	for want, build := range map[string]recipe{
		"each take two numbers":      pool(Attrs{Kernel: []int64{2}}),
		"must be from 1":             pool(Attrs{}),
		"the padding from 0":         pool(Attrs{Kernel: two, Padding: []int64{0, -1}}),
		"to 2147483647":              pool(Attrs{Kernel: two, Strides: []int64{math.MaxInt64, 1}}),
		"does not fit":               pool(Attrs{Kernel: []int64{2, 9}}),
		"at most half":               pool(Attrs{Kernel: two, Padding: two}),
		"more than 2147483647 taps":  pool(Attrs{Kernel: []int64{1 << 20, 1 << 20}, Padding: []int64{1 << 19, 1 << 19}}),
		`no attribute "dilation"`:    pool(Attrs{Kernel: two, Dilation: two}),
		"only the number of images":  func(s sketch) *Tensor { return s.f32(8, s.rows).Im2Col(Patches{Kernel: [2]int64{2, 2}}, 0) },
		"must be f32 [4, 7, 7]":      func(s sketch) *Tensor { return s.f32(5, 7, 7).Col2Im(Patches{Kernel: [2]int64{2, 2}}, 8, 8) },
		"image's width and height":   func(s sketch) *Tensor { return s.Apply(OpCol2Im, Attrs{Kernel: two}, s.f32(4)) },
		"must have rows of one leng": func(s sketch) *Tensor { return s.Conv2D(s.f32(3, 3, 2, 4), s.f32(8, 8, 3), Patches{}) },
	} {
		_, err := graphOf(build)
		wantError(t, err, want)
	}
}

func TestTheLargestWindowsDoNotOverflow(t *testing.T) {
	most := [2]int64{maxDim, maxDim}
	for want, p := range map[string]Patches{
		"a dimension of 4294967302": {Kernel: [2]int64{1, 1}, Padding: most},
		"does not fit":              {Kernel: most, Dilation: most, Padding: most},
		"the padding from 0":        {Kernel: [2]int64{1, 1}, Padding: [2]int64{math.MaxInt64, 0}},
		// The greatest row stays clear of the bit that marks a parameter.
		"a dimension of 4611686014132420609": {Kernel: [2]int64{maxDim, 1}, Padding: [2]int64{1 << 30, 0}},
	} {
		_, err := graphOf(func(s sketch) *Tensor {
			if p.Kernel[0] > p.Kernel[1] {
				return s.f32(1, 1, maxDim).Im2Col(p, 0)
			}
			return s.f32(8, 8).Im2Col(p, 0)
		})
		wantError(t, err, want)
	}
}
