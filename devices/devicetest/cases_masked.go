package devicetest

import (
	"math"
	"math/rand/v2"

	"github.com/weft/weft/graph"
)

func defineMaskedAttention(n *graph.Node, out array, in []array) {
	queries, keys, values := in[0], in[1], in[2]
	slots, scale := keys.extents[1], number{value: float64(n.Attrs().Scale)}
	scores, weights, terms := make([]number, slots), make([]number, slots), make([]number, slots)
	for i := range out.extents.Rows() {
		c := coordinates(out.extents, i*out.extents[0])
		head, row, batch := c[1], c[2], c[3]
		query := queries.at[queries.index(graph.Extents{0, row, head, batch}):][:queries.extents[0]]
		firstSlot := (batch*keys.extents[2] + head/(queries.extents[2]/keys.extents[2])) * slots
		seen := false
		for slot := range slots {
			scores[slot] = mul(dotInF16(query, keys.row(firstSlot+slot)), scale)
			if len(in) > 3 {
				scores[slot] = add(scores[slot], in[3].at[in[3].index(graph.Extents{slot, row, head, batch})])
			}
			seen = seen || !math.IsInf(scores[slot].value, -1)
		}
		if !seen {
			continue
		}
		softmax(weights, scores)
		for j := range out.row(i) {
			for slot := range slots {
				terms[slot] = mul(weights[slot], values.row(firstSlot + slot)[j])
			}
			out.row(i)[j] = sum(terms)
		}
	}
}

// dotInF16 allows for x having been rounded to f16.
func dotInF16(x, y []number) (total number) {
	for i := range x {
		product := x[i].value * y[i].value
		total.value += product
		total.slack += (unitF16 + summing(len(x))) * math.Abs(product)
	}
	return total
}

// masking describes one masked attention node.
type masking struct {
	keySize, valueSize, heads, kvHeads, rows, slots, batch graph.Dim
	maskHeads                                              graph.Dim // 0 for no mask
	hides                                                  func(rng *rand.Rand, row, slot int) bool
}

func maskedScenarios() []*scenario {
	causal := func(past int) func(*rand.Rand, int, int) bool {
		return func(_ *rand.Rand, row, slot int) bool { return slot > past+row }
	}
	window := func(_ *rand.Rand, row, slot int) bool { return slot < 250+row || slot > 270+row }
	scattered := func(rng *rand.Rand, row, _ int) bool { return row%3 == 1 || rng.IntN(2) == 0 }
	return []*scenario{
		masking{64, 64, 9, 3, 1, 512, 1, 1, causal(300)}.scenario("masked_attention/one_row"),
		masking{32, 32, 5, 1, 21, 256, 1, 1, causal(3)}.scenario("masked_attention/causal_rows"),
		masking{16, 16, 2, 2, 9, 600, 1, 1, window}.scenario("masked_attention/window"),
		masking{37, 19, 4, 2, 5, 33, 2, 4, scattered}.scenario("masked_attention/odd_sizes_and_hidden_rows"),
		masking{128, 80, 2, 1, 3, 270, 2, 0, nil}.scenario("masked_attention/no_mask"),
	}
}

// scenario lays the operands out as llama.cpp does, with a slot's heads together.
func (m masking) scenario(name string) *scenario {
	return newScenario(name, func(s *scenario) {
		var mask *graph.Tensor
		if m.maskHeads > 0 {
			mask = s.input(graph.F32, eachFloat(func(rng *rand.Rand, row, slot int) float32 {
				if m.hides(rng, row%int(m.rows), slot) {
					return float32(math.Inf(-1))
				}
				return float32(rng.IntN(3)) / 2
			}), m.slots, m.rows, m.maskHeads).Copy(graph.F16)
		}
		s.out(s.MaskedAttention(
			s.floats(m.keySize, m.heads, m.rows, m.batch).Permute(0, 2, 1),
			s.state(graph.F16, m.keySize, m.kvHeads, m.slots, m.batch).Permute(0, 2, 1),
			s.state(graph.F16, m.valueSize, m.kvHeads, m.slots, m.batch).Permute(0, 2, 1),
			mask, 1/float32(math.Sqrt(float64(m.keySize)))))
	})
}
