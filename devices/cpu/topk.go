package cpu

import "math"

type candidate struct {
	value float32
	index int32
}

func (a candidate) worse(b candidate) bool {
	return a.value < b.value || a.value == b.value && a.index > b.index
}

// topRow keeps the best elements so far in a heap with the worst on top. Few
// elements beat that one, so nearly all the time goes into a vector scan.
func topRow(k *rowwise, s *scratch, dst, x []float32) {
	heap := s.best[:len(dst)]
	for i, value := range x[:len(heap)] {
		if math.IsNaN(float64(value)) {
			value = float32(math.Inf(-1))
		}
		heap[i] = candidate{value, int32(i)}
	}
	for i := len(heap)/2 - 1; i >= 0; i-- {
		sink(heap, i)
	}
	for i := len(heap); ; i++ {
		if i += k.vector.FirstAbove(x[i:], heap[0].value); i == len(x) {
			break
		}
		heap[0] = candidate{x[i], int32(i)}
		sink(heap, 0)
	}
	for last := len(heap) - 1; last >= 0; last-- {
		dst[last] = math.Float32frombits(uint32(heap[0].index)) // dst is I32
		heap[0] = heap[last]
		sink(heap[:last], 0)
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
