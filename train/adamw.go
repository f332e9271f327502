package train

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

// AdamW is Adam with decoupled weight decay. It holds four vectors for each parameter.
type AdamW struct {
	Rate         float64 // 0 is 0.001
	Beta1, Beta2 float64 // 0 is 0.9 and 0.999
	Epsilon      float64 // 0 is 1e-8
	// Decay times the rate is the share of itself that a parameter loses in a
	// step. Vectors, such as gains and biases, do not decay.
	Decay float64
	// Clip, if not 0, scales down a gradient whose norm over all parameters is greater.
	Clip float64
	// Schedule, if set, gives each step a factor for the rate.
	Schedule func(step int) float64
}

func (o AdamW) start() (method, error) {
	o.Rate, o.Epsilon = cmp.Or(o.Rate, 1e-3), cmp.Or(o.Epsilon, 1e-8)
	o.Beta1, o.Beta2 = cmp.Or(o.Beta1, 0.9), cmp.Or(o.Beta2, 0.999)
	if min(o.Rate, o.Beta1, o.Beta2, o.Epsilon, o.Decay, o.Clip) >= 0 && max(o.Beta1, o.Beta2) < 1 && finite(o.Rate+o.Epsilon+o.Decay+o.Clip) {
		return &adamW{o}, nil
	}
	return nil, fmt.Errorf("cannot use %+v: its numbers must be finite and not negative, and the betas below 1", o)
}

type adamW struct{ settings AdamW }

const (
	meanSlot = firstFreeSlot + iota
	squareSlot

	update  = prefix + "update"
	factors = prefix + "factors"
)

func (*adamW) name() string        { return "AdamW" }
func (*adamW) slots() (int, []int) { return squareSlot + 1, []int{valueSlot, meanSlot, squareSlot} }
func (*adamW) before(*assembly)    {}
func (*adamW) check() error        { return nil }

func (o *adamW) after(a *assembly) {
	on := a.gate(update, 1)
	all := a.Input(factors, graph.F32, 3)
	stride, unbias, retain := all.Slice(0, 0, 1), all.Slice(0, 1, 1), all.Slice(0, 2, 1)
	blend := func(old, latest *graph.Tensor, beta float64) *graph.Tensor {
		return old.Scale(float32(beta), 0).Add(latest.Scale(float32(1-beta), 0))
	}
	clipping := o.clipping(a, on)
	for _, s := range a.stores {
		g, value := s.slot(on, gradientSlot), s.slot(on, valueSlot)
		if clipping != nil {
			g = g.Mul(clipping)
		}
		if s.parameter.Shape().Rank() > 1 {
			value = value.Mul(retain)
		}
		mean := blend(s.slot(on, meanSlot), g, o.settings.Beta1)
		square := blend(s.slot(on, squareSlot), g.Mul(g), o.settings.Beta2)
		s.set(on, meanSlot, mean)
		s.set(on, squareSlot, square)
		s.set(on, valueSlot, value.Sub(mean.Div(square.Sqrt().Mul(unbias).Scale(1, float32(o.settings.Epsilon))).Mul(stride)))
	}
}

// clipping is the factor for the gradient, Clip ÷ max(norm, Clip), or nil.
func (o *adamW) clipping(a *assembly, on gate) (total *graph.Tensor) {
	limit := float32(o.settings.Clip)
	if limit == 0 {
		return nil
	}
	for _, s := range a.stores {
		g := s.slot(on, gradientSlot)
		if squares := g.Mul(g).Sum(); total == nil {
			total = squares
		} else {
			total = squares.Add(total)
		}
	}
	greater := total.Sqrt().Scale(1, -limit).ReLU().Scale(1, limit)
	return greater.Scale(0, limit).Div(greater)
}

func (o *adamW) step(ctx context.Context, m *machine, step int, batches []cluster.Inputs) (float32, error) {
	rate, count := o.settings.Rate, float64(step+1)
	if o.settings.Schedule != nil {
		rate *= o.settings.Schedule(step)
	}
	loss, _, err := m.evaluate(ctx, batches, nil, cluster.Inputs{update: open(1), factors: graph.Floats([]float32{
		float32(rate / (1 - math.Pow(o.settings.Beta1, count))),
		float32(1 / math.Sqrt(1-math.Pow(o.settings.Beta2, count))),
		float32(1 - rate*o.settings.Decay),
	})})
	return float32(loss), err
}
