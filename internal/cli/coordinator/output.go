package coordinator

import (
	"encoding/json"
	"math"
	"strconv"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// output is one result of a graph.
type output struct {
	Name   string          `json:"name"`
	Type   graph.Type      `json:"type"`
	Shape  []int64         `json:"shape"` // innermost first
	Values json.RawMessage `json:"values,omitempty"`
	File   string          `json:"file,omitempty"`
}

func newOutput(name string, d graph.Data) output {
	return output{Name: name, Type: d.Type, Shape: d.Shape}
}

// nest writes a tensor as nested lists. JSON has no NaN or infinity, so there
// they become strings.
func nest(d graph.Data, forJSON bool) []byte {
	ints := d.Ints()
	floats := make([]float32, int64(len(d.Bytes))/d.Type.BlockBytes()*d.Type.BlockLen())
	quant.Decode(d.Type, floats, d.Bytes)
	next := 0
	number := func(text []byte) []byte {
		next++
		if ints != nil {
			return strconv.AppendInt(text, int64(ints[next-1]), 10)
		}
		v := float64(floats[next-1])
		digits := strconv.FormatFloat(v, 'g', -1, 32)
		if forJSON && (math.IsNaN(v) || math.IsInf(v, 0)) {
			return strconv.AppendQuote(text, digits)
		}
		return append(text, digits...)
	}
	return appendList(nil, d.Shape, number)
}

func appendList(text []byte, shape []int64, number func([]byte) []byte) []byte {
	if len(shape) == 0 {
		return number(text)
	}
	text = append(text, '[')
	for i := range shape[len(shape)-1] {
		if i > 0 {
			text = append(text, ", "...)
		}
		text = appendList(text, shape[:len(shape)-1], number)
	}
	return append(text, ']')
}
