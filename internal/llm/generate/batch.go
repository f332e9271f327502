package generate

import (
	"encoding/binary"
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/arch"
)

// batch collects the inputs of one run.
type batch struct {
	tokens, positions, sequences []int32
	tables                       [][]int32 // each sequence's pages

	picked, full, targets []int32
	masks                 [][]uint32
	maskOfRow, places     []int32
	changes               []float32
}

// feed adds a sequence's tokens, of which the first is at the position from.
func (b *batch) feed(tokens []int32, from int, pages []int32) {
	for i, id := range tokens {
		b.tokens = append(b.tokens, id)
		b.positions = append(b.positions, int32(from+i))
		b.sequences = append(b.sequences, int32(len(b.tables)))
	}
	b.tables = append(b.tables, pages)
}

// wish is what a row's prediction is to be like.
type wish struct {
	full  bool     // every logit comes back
	mask  []uint32 // nil allows every token
	edits []edit
}

// pick asks for the prediction of a row.
func (b *batch) pick(row int, w wish) {
	index, mask := int32(len(b.picked)), int32(-1)
	b.picked = append(b.picked, int32(row))
	if w.full {
		b.full = append(b.full, index)
	}
	if w.mask != nil {
		mask, b.masks = int32(len(b.masks)), append(b.masks, w.mask)
	}
	b.maskOfRow = append(b.maskOfRow, mask)
	for _, e := range w.edits {
		b.places, b.changes = append(b.places, e.token, index), append(b.changes, e.penalty, e.bias)
	}
}

func (b *batch) edits() int { return len(b.places) / 2 }

func (b *batch) inputs(network *arch.Network) map[string]graph.Data {
	longest := 0
	for _, pages := range b.tables {
		longest = max(longest, len(pages))
	}
	in := map[string]graph.Data{
		arch.InputTokens:    graph.Ints(b.tokens),
		arch.InputPositions: graph.Ints(b.positions),
		arch.InputSequences: graph.Ints(b.sequences),
		arch.InputPages:     padded(b.tables, longest),
		arch.InputPicked:    graph.Ints(b.picked),
		arch.InputFull:      graph.Ints(b.full),
	}
	if network.Limits.Score {
		targets := make([]int32, len(b.picked))
		copy(targets, b.targets)
		in[arch.InputTargets] = graph.Ints(targets, 1, int64(len(targets)))
	}
	if network.Limits.Steer {
		in[arch.InputMasks] = padded(b.masks, arch.MaskWords(network.Vocab))
		in[arch.InputMaskOfRow] = graph.Ints(b.maskOfRow)
		in[arch.InputPlaces] = graph.Ints(b.places, 2, int64(b.edits()))
		in[arch.InputChanges] = graph.Floats(b.changes, 2, int64(b.edits()))
	}
	return in
}

// padded is a matrix of the rows, cut or filled with zeros to one length.
func padded[T int32 | uint32](rows [][]T, length int) graph.Data {
	raw := make([]byte, 4*length*len(rows))
	for i, row := range rows {
		for j, value := range row[:min(len(row), length)] {
			binary.LittleEndian.PutUint32(raw[4*(i*length+j):], uint32(value))
		}
	}
	return graph.Data{Type: graph.I32, Shape: []int64{int64(length), int64(len(rows))}, Bytes: raw}
}

// prediction is one picked row's share of a run's outputs.
type prediction struct {
	candidates      ints
	candidateLogits floats
	logTotal        float64
	logits          floats // empty unless they were asked for
}

// predictionOf takes the picked row's outputs, and the logits at full unless that is negative.
func predictionOf(outputs []graph.Data, picked, full int) prediction {
	row := func(output, i int) []byte {
		size := 4 * int(outputs[output].Shape[0])
		return outputs[output].Bytes[i*size:][:size]
	}
	p := prediction{
		candidates:      row(arch.OutputCandidates, picked),
		candidateLogits: row(arch.OutputCandidateLogits, picked),
		logTotal:        float64(floats(outputs[arch.OutputLogSumExp].Bytes).at(picked)),
	}
	if full >= 0 {
		p.logits = row(arch.OutputLogits, full)
	}
	return p
}

// ints and floats read outputs in place, since a vocabulary of logits is dear to convert.
type (
	ints   []byte
	floats []byte
)

func (v ints) len() int           { return len(v) / 4 }
func (v ints) at(i int) int32     { return int32(binary.LittleEndian.Uint32(v[4*i:])) }
func (v floats) len() int         { return len(v) / 4 }
func (v floats) at(i int) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(v[4*i:])) }
