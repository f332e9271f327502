package picture

import (
	"image"
	"math"
)

// Filter is a way to resample. The values are PIL's, which preprocessor_config.json has too.
type Filter int

// The filters.
const (
	Lanczos  Filter = 1
	Bilinear Filter = 2
	Bicubic  Filter = 3
)

// radius is the distance from which weight is 0.
func (f Filter) radius() float64 { return [...]float64{Lanczos: 3, Bilinear: 1, Bicubic: 2}[f] }

func (f Filter) weight(distance float64) float64 {
	switch d := math.Abs(distance); {
	case d >= f.radius():
		return 0
	case d == 0:
		return 1
	case f == Bilinear:
		return 1 - d
	case f == Lanczos:
		return 3 * math.Sin(math.Pi*d) * math.Sin(math.Pi*d/3) / (math.Pi * math.Pi * d * d)
	case d < 1: // Catmull-Rom
		return (1.5*d-2.5)*d*d + 1
	default:
		return ((-0.5*d+2.5)*d-4)*d + 2
	}
}

// fractionBits is the precision of the weights. The sums stay within 32 bits.
const fractionBits = 22

// taps is the weights of the source pixels, from the first on, that make one pixel.
type taps struct {
	first   int
	weights []int32
}

// taps widens the filter when it shrinks, so that every source pixel counts.
func (f Filter) taps(from, to int) []taps {
	all, step := make([]taps, to), float64(from)/float64(to)
	stretch := max(step, 1)
	for i := range all {
		centre, reach := (float64(i)+0.5)*step, f.radius()*stretch
		first, end := max(int(centre-reach+0.5), 0), min(int(centre+reach+0.5), from)
		exact, sum := make([]float64, end-first), 0.0
		for j := range exact {
			exact[j] = f.weight((float64(first+j) + 0.5 - centre) / stretch)
			sum += exact[j]
		}
		all[i] = taps{first, make([]int32, len(exact))}
		for j, w := range exact {
			all[i].weights[j] = int32(math.Round(w / sum * (1 << fractionBits)))
		}
	}
	return all
}

func toByte(sum int32) uint8 {
	return uint8(min(max((sum+1<<(fractionBits-1))>>fractionBits, 0), 255))
}

// Resize scales across and then down, rounding to bytes after each.
func (m *RGB) Resize(size image.Point, f Filter) *RGB {
	if size.X != m.Size.X {
		m = m.resizeAcross(f.taps(m.Size.X, size.X))
	}
	if size.Y != m.Size.Y {
		m = m.resizeDown(f.taps(m.Size.Y, size.Y))
	}
	return m
}

func (m *RGB) resizeAcross(columns []taps) *RGB {
	out := newRGB(image.Pt(len(columns), m.Size.Y))
	for y := range m.Size.Y {
		from, to := m.row(y), out.row(y)
		for x, t := range columns {
			var r, g, b int32
			for i, w := range t.weights {
				p := from[3*(t.first+i):][:3]
				r, g, b = r+w*int32(p[0]), g+w*int32(p[1]), b+w*int32(p[2])
			}
			to[3*x], to[3*x+1], to[3*x+2] = toByte(r), toByte(g), toByte(b)
		}
	}
	return out
}

func (m *RGB) resizeDown(rows []taps) *RGB {
	out, sums := newRGB(image.Pt(m.Size.X, len(rows))), make([]int32, 3*m.Size.X)
	for y, t := range rows {
		clear(sums)
		for i, w := range t.weights {
			for x, v := range m.row(t.first + i) {
				sums[x] += w * int32(v)
			}
		}
		to := out.row(y)
		for x, sum := range sums {
			to[x] = toByte(sum)
		}
	}
	return out
}
