package vector

import "unsafe"

// DeltaStep divides the numbers of columns of a [Delta] that are fast.
const DeltaStep = 32

// Delta describes one step of linear attention on some columns c of a state:
//
//	change[c] = Beta × (Value[c] − Decay × Σ Key[t] × From[t][c]), or Value[c] unless Corrects
//	To[t][c]  = Decay × From[t][c] + Key[t] × change[c]
//	Out[c]    = Σ Query[t] × To[t][c]
//
// Each sum goes in the order of t. To is either From or apart from it.
type Delta struct {
	From, To, Key, Query, Value, Out *float32
	FromStride, ToStride             int // in elements
	Depth, Cols                      int // at least 1
	Decay, Beta                      float32
	Corrects                         bool
}

// Update computes d. A column's result does not depend on how the columns are cut
// into calls, so long as each starts at a multiple of DeltaStep.
func (k *Kernels) Update(d *Delta) {
	done := 0
	if k.delta != nil {
		k.delta(d)
		done = d.Cols - d.Cols%ProductStep
	}
	for ; done < d.Cols; done += DeltaStep {
		d.columns(done, min(DeltaStep, d.Cols-done))
	}
}

func (d *Delta) columns(start, n int) {
	var changes, sums [DeltaStep]float32
	change, out := changes[:n], sums[:n]
	row := func(state *float32, stride, t int) []float32 { return unsafe.Slice(advance(state, t*stride+start), n) }
	value := row(d.Value, 0, 0)
	if d.Corrects {
		for t, key := range unsafe.Slice(d.Key, d.Depth) {
			for c, s := range row(d.From, d.FromStride, t) {
				change[c] += key * s
			}
		}
		for c, recalled := range change {
			change[c] = d.Beta * (value[c] - d.Decay*recalled)
		}
	} else {
		copy(change, value)
	}
	for t, key := range unsafe.Slice(d.Key, d.Depth) {
		query, to := *advance(d.Query, t), row(d.To, d.ToStride, t)
		for c, s := range row(d.From, d.FromStride, t) {
			to[c] = d.Decay*s + key*change[c]
			out[c] += query * to[c]
		}
	}
	copy(row(d.Out, 0, 0), out)
}
