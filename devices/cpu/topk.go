package cpu

import "math"

var minusInfinity = float32(math.Inf(-1))

type candidate struct {
	value float32
	index int32
}

func (a candidate) worse(b candidate) bool {
	return a.value < b.value || a.value == b.value && a.index > b.index
}

// topRow finds the best elements, best first.
func topRow(k *rowwise, s *scratch, dst, x []float32) {
	heap := s.best[:len(dst)]
	k.keepBest(heap, x, k.floor(s, x, len(dst)))
	for last := len(heap) - 1; last >= 0; last-- {
		dst[last] = math.Float32frombits(uint32(heap[0].index)) // dst is I32
		heap[0] = heap[last]
		sink(heap[:last], 0)
	}
}

// floor is a value that at least count elements exceed, or else −∞. It comes from
// the maxima of stretches, and spares the heap most of its work on a long row.
func (k *rowwise) floor(s *scratch, x []float32, count int) float32 {
	stretches := 2 * count
	length := len(x) / stretches
	if count < 8 || length < 64 {
		return minusInfinity
	}
	maxima, heap := s.block[:stretches], s.best[:count]
	for i := range maxima {
		maxima[i] = k.vector.Max(x[i*length:][:length])
	}
	k.keepBest(heap, maxima, minusInfinity)
	return math.Nextafter32(heap[0].value, minusInfinity)
}

// keepBest keeps the best elements so far in a heap with the worst on top. Few
// elements beat that one, so nearly all the time goes into a vector scan.
func (k *rowwise) keepBest(heap []candidate, x []float32, floor float32) {
	next := 0
	for i := range heap {
		if floor > minusInfinity {
			// Leaving room for the rest keeps this in bounds if x changes meanwhile.
			next += k.vector.FirstAbove(x[next:len(x)-len(heap)+i], floor)
		}
		heap[i] = candidate{x[next], int32(next)}
		if math.IsNaN(float64(x[next])) {
			heap[i].value = minusInfinity
		}
		next++
	}
	for i := len(heap)/2 - 1; i >= 0; i-- {
		sink(heap, i)
	}
	for ; ; next++ {
		if next += k.vector.FirstAbove(x[next:], heap[0].value); next == len(x) {
			return
		}
		heap[0] = candidate{x[next], int32(next)}
		sink(heap, 0)
	}
}

func sink(heap []candidate, i int) {
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child+1].worse(heap[child]) {
			child++
		}
		if !heap[child].worse(heap[i]) {
			return
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
}
