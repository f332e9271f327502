package nn

import (
	"fmt"
	"math"

	"github.com/weft/weft/graph"
)

// Temperature keeps attention sharp in a long context. It multiplies the queries at a
// position by 1 + Scale × ln(1 + ⌊position / Length⌋). The zero value changes nothing.
type Temperature struct {
	Scale  float64
	Length int
}

// maxTemperatures bounds the table that has a factor for each position.
const maxTemperatures = 1 << 24

func (s Scope) temper(t Temperature, q *graph.Tensor) *graph.Tensor {
	const name = "temperatures"
	switch context := s.Limits.Context; {
	case t.Scale == 0 || context <= t.Length:
		return q
	case t.Length < 1:
		s.Fail(fmt.Errorf("it scales its queries by position, in steps of %d: download or convert the model again", t.Length))
		return q
	case context > maxTemperatures:
		s.Fail(fmt.Errorf("the context is %d, and this model's queries are scaled by position: set --context to %d or less", context, maxTemperatures))
		return q
	case s.declared[name] == nil:
		factors := make([]float32, context)
		for position := range factors {
			factors[position] = float32(1 + t.Scale*math.Log1p(float64(position/t.Length)))
		}
		s.declared[name] = s.Constant(name, factors...).Reshape(1, graph.Dim(context)).GetRows(s.Positions).Reshape(1, 1, s.Positions.Shape()[0])
	}
	return q.Mul(s.declared[name])
}
