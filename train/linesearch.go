package train

import "math"

// point is the loss and its slope at a distance along a line.
type point struct{ distance, loss, slope float64 }

// The strong Wolfe conditions: the loss falls by at least this share of what the
// first slope promises, and the slope flattens to at most that share of it.
const (
	leastFall  = 1e-4
	mostSlope  = 0.9
	maxTrials  = 25
	stretching = 4
)

// lineSearch tries distances from 1. Its last call of try is for the point that
// it chooses: one that meets the conditions or, failing that, the lowest that fell
// enough, which may be the start.
func lineSearch(start point, try func(distance float64) (point, error)) error {
	// A minimum lies between low, the best so far, and high.
	low, high, distance := start, point{distance: math.Inf(1)}, 1.0
	for range maxTrials {
		p, err := try(distance)
		if err != nil {
			return err
		}
		switch {
		case !finite(p.loss+p.slope) || p.loss > start.loss+leastFall*distance*start.slope || p.loss >= low.loss:
			high = p
		case math.Abs(p.slope) <= -mostSlope*start.slope:
			return nil
		case p.slope*(high.distance-low.distance) >= 0:
			low, high = p, low
		default:
			low = p
		}
		if distance *= stretching; finite(high.distance) {
			distance = interpolate(low, high)
		}
	}
	_, err := try(low.distance)
	return err
}

// interpolate is the minimum of the cubic through two points, kept clear of both.
func interpolate(a, b point) float64 {
	width := b.distance - a.distance
	d1 := a.slope + b.slope - 3*(b.loss-a.loss)/width
	d2 := math.Copysign(math.Sqrt(d1*d1-a.slope*b.slope), width)
	share := 1 - (b.slope+d2-d1)/(b.slope-a.slope+2*d2)
	if !finite(share) {
		share = 0.5
	}
	return a.distance + width*min(max(share, 0.1), 0.9)
}
