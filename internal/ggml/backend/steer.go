package backend

import (
	"sync"

	"github.com/weft/weft/graph"
)

func lowerSteer(r *run, n *graph.Node, out view, in []view) {
	r.copy(out, in[graph.SteerLogits])
	r.editLogits(n, out)
	masks, masksShape := n.Operands()[graph.SteerMasks], in[graph.SteerMasks].shape
	for row, mask := range r.read(n.Operands()[graph.SteerMaskOfRow]).Ints() {
		if mask == -1 || !r.within(n, "mask", mask, masksShape[1]) || r.dry() && row > 0 {
			continue
		}
		// Each byte of the mask picks eight addends from a table, so an eighth as much is sent as logits would take.
		const perByte = 8
		count := roundUp(out.shape[0], perByte) / perByte
		bytes := newTable(graph.I32, func() []byte {
			indices := make([]int32, count)
			for i, b := range r.read(masks).Bytes[4*int64(mask)*masksShape[0]+n.Attrs().Start/perByte:][:count] {
				indices[i] = int32(b)
			}
			return graph.Ints(indices).Bytes
		}, count)
		r.scope(func() {
			choices, addends, logits := r.copied(r.upload(addendsOfBytes())), r.floats(perByte, count), out.rows(int64(row), 1)
			r.emit("GET_ROWS", addends, choices, r.upload(bytes))
			r.emit("ADD", logits, logits, addends.reshaped(out.shape[0]))
		})
	}
}

// addendsOfBytes has a row for each value of a byte: 0 for each bit that is set, and else −∞.
var addendsOfBytes = sync.OnceValue(func() *table {
	addends := make([]float32, 8*256)
	for i := range addends {
		if i/8>>(i%8)&1 == 0 {
			addends[i] = -infinity
		}
	}
	return tableOf(graph.Floats(addends, 8, 256))
})

// editLogits turns each edited logit x into relu(x) ÷ penalty − relu(−x) × penalty + bias.
func (r *run) editLogits(n *graph.Node, logits view) {
	places, changes := r.read(n.Operands()[graph.SteerPlaces]).Ints(), r.read(n.Operands()[graph.SteerChanges]).Floats()
	var at []int32
	var penalties, biases []float32
	for i := 0; i < len(places); i += 2 {
		token, row := int64(places[i])-n.Attrs().Start, int64(places[i+1])
		if token >= 0 && token < logits.shape[0] && row >= 0 && row < logits.shape[1] || r.dry() {
			at, penalties, biases = append(at, int32(row*logits.shape[0]+token)), append(penalties, changes[i]), append(biases, changes[i+1])
		}
	}
	if len(at) == 0 {
		return
	}
	// Repeating an edit changes nothing, and lets one graph serve many steps.
	const usualEdits = 256
	for len(at)%usualEdits != 0 {
		at, penalties, biases = append(at, at[0]), append(penalties, penalties[0]), append(biases, biases[0])
	}
	count, all, indices := int64(len(at)), logits.reshaped(1, logits.shape.Elements()), tableOf(graph.Ints(at))
	penalty, above, below := tableOf(graph.Floats(penalties)), r.floats(count), r.floats(count)
	r.emit("GET_ROWS", above.reshaped(1, count), all, r.upload(indices))
	r.scale(below, above, -1, 0)
	r.emit("RELU", below, below)
	r.emit("RELU", above, above)
	r.emit("DIV", above, above, r.upload(penalty))
	r.emit("MUL", below, below, r.upload(penalty))
	r.emit("SUB", above, above, below)
	r.emit("ADD", above, above, r.upload(tableOf(graph.Floats(biases))))
	r.setRows(all, above.reshaped(1, count), r.upload(indices))
}
