package cpu

const (
	// warmPiece takes about ten microseconds, by which it may delay an input.
	warmPiece = 256 << 10
	// mostWarmed is what the caches of most processors can keep for one core.
	mostWarmed = 8 << 20
)

// weightsAfter lists the first mostWarmed bytes of weights that every run multiplies by after a step.
func weightsAfter(steps []step) (weights [][]byte) {
	left := mostWarmed
	for _, s := range steps {
		k, ok := s.kernel.(*products)
		if _, chooses := s.kernel.(*experts); chooses || left == 0 {
			break
		} else if !ok {
			continue
		}
		for _, strand := range k.strands {
			for _, p := range strand.products {
				if n := min(len(p.w.data), left/len(strand.products)); p.region != nil && n > 0 {
					weights = append(weights, p.w.data[:n])
				}
			}
			left -= min(left, len(strand.products)*len(strand.products[0].w.data))
		}
	}
	return weights
}

// warming is how far the weights after an input have been fetched.
type warming struct {
	weights [][]byte
	done    int // of weights[0]
}

// Warm implements [devices.Warmer]. A prefetch of memory that has been freed is harmless.
func (p *program) Warm() {
	w := &p.warming
	if len(w.weights) == 0 {
		return
	}
	piece := w.weights[0][w.done:]
	if len(piece) > warmPiece {
		piece, w.done = piece[:warmPiece], w.done+warmPiece
	} else {
		w.weights, w.done = w.weights[1:], 0
	}
	p.vector.Prefetch(piece)
}
