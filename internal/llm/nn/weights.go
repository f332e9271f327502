package nn

import (
	"slices"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
)

// Role is what a weight is for, which decides the types that it may have.
type Role int

// The roles.
const (
	Matrix   Role = iota // may be quantised
	Logits               // a matrix that suffers most from few bits
	AsStored             // keeps its type: a table of positions, or of indices
	Gain                 // F32: a norm's factors
	Bias                 // F32: terms, and other vectors
	Exact                // F32: a matrix that may not be rounded, such as a router
)

// Weights supplies a pass with tensors, by their whole names.
type Weights interface {
	Has(name string) bool
	// Take returns a tensor, which must have the given shape, innermost first.
	Take(name string, role Role, shape []int64) (modelfile.Tensor, error)
}

// Has reports whether the model has a tensor that not all of its family do.
func (s Scope) Has(name string) bool { return s.weights.Has(s.prefix + name) }

// Weight is one of the model's tensors.
func (s Scope) Weight(name string, role Role, shape ...int64) *graph.Tensor {
	if w := s.declared[s.prefix+name]; w != nil {
		return w
	}
	return s.Declare(s.Take(name, role, shape...))
}

// OptionalWeight is nil if the model lacks the tensor.
func (s Scope) OptionalWeight(name string, role Role, shape ...int64) *graph.Tensor {
	if !s.Has(name) {
		return nil
	}
	return s.Weight(name, role, shape...)
}

// Take is for a layer that cuts a tensor up before it declares the parts.
func (s Scope) Take(name string, role Role, shape ...int64) modelfile.Tensor {
	t, err := s.weights.Take(s.prefix+name, role, shape)
	if err != nil {
		s.Fail(err)
		return modelfile.Tensor{Name: s.prefix + name, Shape: shape}
	}
	return t
}

// Rows declares runs of count rows of a tensor as a weight; see [modelfile.Rows].
func (s Scope) Rows(t modelfile.Tensor, name string, count int64, starts ...int64) *graph.Tensor {
	if t.Source != nil {
		var err error
		if t, err = modelfile.Rows(t, s.prefix+name, count, starts...); err != nil {
			s.Fail(err)
		}
	}
	return s.Declare(t)
}

// Declare adds a tensor that was taken to the graph.
func (s Scope) Declare(t modelfile.Tensor) *graph.Tensor {
	dims := make([]graph.Dim, len(t.Shape))
	for i, length := range t.Shape {
		dims[i] = graph.Dim(length)
	}
	if kept := s.keptExperts(t); kept > 0 {
		s.declared[t.Name] = s.Builder.PagedWeight(t.Name, t.Source, t.Type, kept, dims...)
	} else {
		s.declared[t.Name] = s.Builder.Weight(t.Name, t.Source, t.Type, dims...)
	}
	return s.declared[t.Name]
}

// keptExperts is how many of a tensor's experts are in memory, or 0 if it is not a stack that is paged.
func (s Scope) keptExperts(t modelfile.Tensor) int64 {
	if s.Limits.ExpertsKept == 0 || len(t.Shape) != 3 || !strings.HasSuffix(t.Name, "_exps.weight") {
		return 0
	}
	return max(t.Shape[2]*int64(s.Limits.ExpertsKept)/100, 1)
}

// Part is a module, and the number of its outputs.
type Part struct {
	Name string
	Size int64
}

func (s Scope) isFused(fused string, parts []Part) bool {
	return s.Has(fused+".weight") && !s.Has(parts[0].Name+".weight")
}

// parts returns the weights, or the biases, of modules with the same input. A file may
// hold them as one, called fused. They are then cut apart, since weights that are apart can be
// shared out between devices by their rows. shape gives a tensor's for its rows.
func (s Scope) parts(fused, ending string, role Role, shape func(rows int64) []int64, parts []Part) []*graph.Tensor {
	tensors := make([]*graph.Tensor, len(parts))
	has := func(module string) bool { return role != Bias || s.Has(module+ending) }
	if !s.isFused(fused, parts) {
		for i, p := range parts {
			if has(p.Name) {
				tensors[i] = s.Weight(p.Name+ending, role, shape(p.Size)...)
			}
		}
	} else if has(fused) {
		starts := []int64{0}
		for i, p := range parts {
			starts = append(starts, starts[i]+p.Size)
		}
		whole := s.Take(fused+ending, role, shape(slices.Max(starts))...)
		for i, p := range parts {
			tensors[i] = s.Rows(whole, p.Name+ending, p.Size, starts[i])
		}
	}
	return tensors
}
