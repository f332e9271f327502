package cpu

import (
	"math"

	"github.com/weft/weft/graph"
)

// sweep is how windows move along one axis of an image.
type sweep struct{ taps, stride, padding, dilation int }

func (s sweep) place(window, tap int) int { return window*s.stride + tap*s.dilation - s.padding }

// inside is the range of an undilated window that is not padding.
func (s sweep) inside(window, length int) (from, to int) {
	return max(s.place(window, 0), 0), min(s.place(window, s.taps), length)
}

type windowed struct {
	*program
	out, x       tensor
	across, down sweep
}

func (c *compiler) windowed(n *graph.Node) windowed {
	p := n.Patches()
	along := func(axis int) sweep {
		return sweep{int(p.Kernel[axis]), int(p.Strides[axis]), int(p.Padding[axis]), int(p.Dilation[axis])}
	}
	return windowed{c.program, c.tensor(n), c.operand(n, 0), along(0), along(1)}
}

type im2col struct {
	windowed
	fill float32
}

func compileIm2Col(c *compiler, n *graph.Node) kernel { return &im2col{c.windowed(n), n.Attrs().Bias} }

func (k *im2col) run() error { return k.spread(k, k.out.rows, callCost+float64(k.out.n[0])) }

func (k *im2col) Do(_, from, to int) {
	for row := from; row < to; row++ {
		at := k.out.locate(row)
		dst := k.out.floats(at)
		for line := range k.x.n[2] * k.down.taps {
			var src []float32
			if y := k.down.place(at.i2, line%k.down.taps); y >= 0 && y < k.x.n[1] {
				src = k.x.floats(coordinates{y, line / k.down.taps, at.i3})
			}
			taps := dst[line*k.across.taps:][:k.across.taps]
			for tap := range taps {
				taps[tap] = k.fill
				if x := k.across.place(at.i1, tap); x >= 0 && x < len(src) {
					taps[tap] = src[x]
				}
			}
		}
	}
}

// col2im gives each thread whole lines of the image, so that sums have one order.
type col2im struct{ windowed }

func compileCol2Im(c *compiler, n *graph.Node) kernel { return &col2im{c.windowed(n)} }

func (k *col2im) run() error {
	return k.spread(k, k.out.rows, float64(k.down.taps)*float64(k.x.n[1])*(callCost+float64(k.across.taps)))
}

func (k *col2im) Do(_, from, to int) {
	for row := from; row < to; row++ {
		at := k.out.locate(row)
		dst := k.out.floats(at)
		clear(dst)
		for tapDown := range k.down.taps {
			distance := at.i1 - k.down.place(0, tapDown)
			if distance < 0 || distance%k.down.stride != 0 || distance/k.down.stride >= k.x.n[2] {
				continue
			}
			for window := range k.x.n[1] {
				src := k.x.floats(coordinates{window, distance / k.down.stride, at.i3})
				for tap, value := range src[(at.i2*k.down.taps+tapDown)*k.across.taps:][:k.across.taps] {
					if x := k.across.place(window, tap); x >= 0 && x < len(dst) {
						dst[x] += value
					}
				}
			}
		}
	}
}

type pooling struct {
	windowed
	greatest bool
}

func compilePool(c *compiler, n *graph.Node) kernel {
	return &pooling{c.windowed(n), n.Op() == graph.OpMaxPool}
}

func (k *pooling) run() error {
	return k.spread(k, k.out.rows, float64(k.out.n[0])*float64(k.down.taps)*(callCost+float64(k.across.taps)))
}

func (k *pooling) Do(_, from, to int) {
	for row := from; row < to; row++ {
		at := k.out.locate(row)
		dst := k.out.floats(at)
		top, bottom := k.down.inside(at.i1, k.x.n[1])
		// Overlapping windows can make one line long work.
		for window := 0; window < len(dst) && (window%256 > 0 || k.ctx.Err() == nil); window++ {
			left, right := k.across.inside(window, k.x.n[0])
			most, sum := float32(math.Inf(-1)), 0.0
			for y := top; y < bottom; y++ {
				for _, value := range k.x.floats(coordinates{y, at.i2, at.i3})[left:right] {
					if sum += float64(value); value > most {
						most = value
					}
				}
			}
			if dst[window] = most; !k.greatest {
				dst[window] = float32(sum / float64(k.across.taps*k.down.taps))
			}
		}
	}
}
