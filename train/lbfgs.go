package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
)

// LBFGS is limited-memory BFGS, with a line search for the strong Wolfe
// conditions. Every step must have the same batches. The run ends early once
// the loss falls no further. It holds 2 × History + 7 vectors for each parameter.
type LBFGS struct {
	History int // the steps that it remembers; 0 is 10
}

const maxHistory = 100

func (o LBFGS) start() (method, error) {
	if o.History < 0 || o.History > maxHistory {
		return nil, fmt.Errorf("a history of %d steps: it must be from 1 to %d", o.History, maxHistory)
	}
	return &lbfgs{places: cmp.Or(o.History, 10) + 1}, nil
}

// lbfgs never sees a vector. The workers report dot products between their
// slots, and get the direction as a weight for each slot. After the gradient
// come the places of the history, each a move and the change in the gradient
// over it; one is spare, and takes the step that is being tried.
type lbfgs struct {
	places int

	Loss     float64     `json:"loss"`
	Products [][]float64 `json:"products"` // by slot; nil before the first step
	History  []int       `json:"history"`  // places, the oldest first
}

const (
	turn        = prefix + "turn"
	turnWeights = prefix + "turn weights"
	move        = prefix + "move"
	distance    = prefix + "distance"
	measure     = prefix + "measure"
	spareMove   = prefix + "spare move"
	spareChange = prefix + "spare change"
	spareTable  = prefix + "spare table"
	productsOf  = prefix + "products/"
)

func moveSlot(place int) int   { return firstFreeSlot + 2*place }
func changeSlot(place int) int { return moveSlot(place) + 1 }

// The slots after the history hold where the line search began, and its direction.
func (o *lbfgs) oldValueSlot() int    { return moveSlot(o.places) }
func (o *lbfgs) oldGradientSlot() int { return o.oldValueSlot() + 1 }
func (o *lbfgs) directionSlot() int   { return o.oldValueSlot() + 2 }

func (o *lbfgs) name() string { return fmt.Sprintf("L-BFGS with a history of %d", o.places-1) }

func (o *lbfgs) slots() (count int, lasting []int) {
	for slot := range o.oldValueSlot() {
		lasting = append(lasting, slot)
	}
	return o.directionSlot() + 1, lasting
}

func (o *lbfgs) check() error {
	size := o.oldValueSlot()
	if len(o.Products) != size || slices.ContainsFunc(o.Products, func(row []float64) bool { return len(row) != size }) ||
		len(o.History) >= o.places || slices.ContainsFunc(o.History, func(place int) bool { return place < 0 || place >= o.places }) {
		return errors.New("its history has the wrong size")
	}
	return nil
}

func (o *lbfgs) before(a *assembly) {
	turning, moving := a.gate(turn, 1), a.gate(move, 1)
	count := graph.Dim(o.oldValueSlot())
	weights, far := a.Input(turnWeights, graph.F32, count, turning.length), a.Input(distance, graph.F32, 1)
	for _, s := range a.stores {
		n := length(s.parameter)
		vectors := s.View(0, []graph.Dim{n, count, turning.length}, []int64{4, 4 * n.Max(), 0})
		s.set(turning, o.directionSlot(), vectors.Mix(weights))
		s.set(turning, o.oldValueSlot(), s.slot(turning, valueSlot).Copy(graph.F32))
		s.set(turning, o.oldGradientSlot(), s.slot(turning, gradientSlot).Copy(graph.F32))
		s.set(moving, valueSlot, s.slot(moving, o.directionSlot()).Mul(far).Add(s.slot(moving, o.oldValueSlot())))
	}
}

func (o *lbfgs) after(a *assembly) {
	on, table := a.gate(measure, 1), a.gate(spareTable, a.slots)
	moveAt, changeAt := a.Input(spareMove, graph.I32, on.length), a.Input(spareChange, graph.I32, on.length)
	for _, s := range a.stores {
		gradient := s.slot(on, gradientSlot)
		moved := s.slot(on, valueSlot).Sub(s.slot(on, o.oldValueSlot()))
		changed := gradient.Sub(s.slot(on, o.oldGradientSlot()))
		s.slot(table, 0).SetRows(moved, moveAt)
		s.slot(table, 0).SetRows(changed, changeAt)
		s.at.Output(productsOf+s.parameter.Name(), s.at.MatMul(s.Tensor, gradient.Concat(moved, 2).Concat(changed, 2)))
	}
}

// trial is a point on the line, with the products of each slot with its
// gradient, its move and its change.
type trial struct {
	point
	products [3][]float64
}

func (o *lbfgs) spare() int {
	place := 0
	for slices.Contains(o.History, place) {
		place++
	}
	return place
}

func (o *lbfgs) try(ctx context.Context, m *machine, batches []cluster.Inputs, before cluster.Inputs) (t trial, err error) {
	loss, outputs, err := m.evaluate(ctx, batches, before, cluster.Inputs{
		measure: open(1), spareTable: open(m.slots), spareMove: choosing(moveSlot(o.spare())), spareChange: choosing(changeSlot(o.spare())),
	})
	if err != nil {
		return t, err
	}
	sums := make([]float64, 3*m.slots)
	for _, p := range m.parameters {
		for i, product := range outputs[m.outputs[productsOf+p.Name()]].Floats() {
			sums[i] += float64(product)
		}
	}
	t.products = [3][]float64{sums[:m.slots], sums[m.slots : 2*m.slots], sums[2*m.slots:]}
	t.loss, t.slope = loss, sums[o.directionSlot()]
	return t, nil
}

// accept takes the latest trial as the current point.
func (o *lbfgs) accept(t trial) error {
	size, place := o.oldValueSlot(), o.spare()
	for len(o.Products) < size {
		o.Products = append(o.Products, make([]float64, size))
	}
	for i, slot := range []int{gradientSlot, moveSlot(place), changeSlot(place)} {
		for other, product := range t.products[i][:size] {
			if !finite(product + t.loss) {
				return notFinite("the loss or its gradient")
			}
			o.Products[slot][other], o.Products[other][slot] = product, product
		}
	}
	o.Loss = t.loss
	// Only a step over which the loss curves upwards keeps the direction downhill.
	if t.distance > 0 && o.Products[moveSlot(place)][changeSlot(place)] > 0 && o.Products[changeSlot(place)][changeSlot(place)] > 0 {
		o.History = append(o.History, place)
		o.History = o.History[max(len(o.History)-(o.places-1), 0):]
	}
	return nil
}

// direction is the two-loop recursion, on the weights of the slots.
func (o *lbfgs) direction() (weights []float32, slope float64) {
	w := make([]float64, o.oldValueSlot())
	dot := func(slot int) (sum float64) {
		for other, weight := range w {
			sum += weight * o.Products[slot][other]
		}
		return sum
	}
	curvature := func(place int) float64 { return o.Products[moveSlot(place)][changeSlot(place)] }
	w[gradientSlot] = -1
	alphas := make([]float64, o.places)
	for _, place := range slices.Backward(o.History) {
		alphas[place] = dot(moveSlot(place)) / curvature(place)
		w[changeSlot(place)] -= alphas[place]
	}
	scale := 1 / max(math.Sqrt(o.Products[gradientSlot][gradientSlot]), 1)
	if len(o.History) > 0 {
		latest := o.History[len(o.History)-1]
		scale = curvature(latest) / o.Products[changeSlot(latest)][changeSlot(latest)]
	}
	for slot := range w {
		w[slot] *= scale
	}
	for _, place := range o.History {
		w[moveSlot(place)] += alphas[place] - dot(changeSlot(place))/curvature(place)
	}
	for _, weight := range w {
		weights = append(weights, float32(weight))
	}
	return weights, dot(gradientSlot)
}

func (o *lbfgs) step(ctx context.Context, m *machine, _ int, batches []cluster.Inputs) (float32, error) {
	if o.Products == nil {
		t, err := o.try(ctx, m, batches, nil)
		if err != nil {
			return 0, err
		}
		if err := o.accept(t); err != nil {
			return 0, err
		}
	}
	moved, err := o.descend(ctx, m, batches)
	if err == nil && !moved && len(o.History) > 0 {
		o.History = nil // it misleads, so go straight downhill
		moved, err = o.descend(ctx, m, batches)
	}
	if err == nil && !moved {
		err = errSettled
	}
	return float32(o.Loss), err
}

// descend searches along one direction, and reports whether it found a lower loss.
func (o *lbfgs) descend(ctx context.Context, m *machine, batches []cluster.Inputs) (moved bool, err error) {
	weights, slope := o.direction()
	if !finite(slope) || slope >= 0 {
		return false, nil
	}
	var latest trial
	before := cluster.Inputs{turn: open(1), turnWeights: graph.Floats(weights)}
	err = lineSearch(point{0, o.Loss, slope}, func(far float64) (_ point, err error) {
		before[move], before[distance] = open(1), graph.Floats([]float32{float32(far)})
		latest, err = o.try(ctx, m, batches, before)
		latest.distance, before = far, cluster.Inputs{}
		return latest.point, err
	})
	if err != nil {
		return false, err
	}
	return latest.distance > 0, o.accept(latest)
}
