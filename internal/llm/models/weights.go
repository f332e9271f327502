package models

import (
	"fmt"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// weights hands a model's tensors to a forward pass.
type weights modelfile.Tensors

func (w weights) Has(name string) bool {
	_, ok := w[name]
	return ok
}

func (w weights) Take(name string, _ nn.Role, shape []int64) (modelfile.Tensor, error) {
	t, ok := w[name]
	if !ok {
		return t, fmt.Errorf("tensor %q is missing: download or convert the model again", name)
	}
	if !slices.Equal(squeezed(t.Shape), squeezed(shape)) {
		return t, fmt.Errorf("tensor %q is %v, and the configuration makes it %v: download or convert the model again", name, t.Shape, shape)
	}
	t.Shape = shape
	return t, nil
}

// squeezed drops the dimensions of length 1, on which the formats disagree.
func squeezed(shape []int64) []int64 {
	return slices.DeleteFunc(slices.Clone(shape), func(length int64) bool { return length == 1 })
}

// converter is weights that get their types as they are taken.
type converter struct {
	weights
	quantize graph.Type
	unused   modelfile.Tensors
}

func (c converter) Take(name string, role nn.Role, shape []int64) (modelfile.Tensor, error) {
	t, err := c.weights.Take(name, role, shape)
	if err != nil {
		return t, err
	}
	delete(c.unused, name)
	c.weights[name] = modelfile.Convert(t, c.typeFor(t, role))
	return c.weights[name], nil
}

func (c converter) typeFor(t modelfile.Tensor, role nn.Role) graph.Type {
	switch {
	case role == nn.Gain || role == nn.Bias || role == nn.Exact:
		return graph.F32
	case role == nn.AsStored || c.quantize == graph.F32 || t.Shape[0]%c.quantize.BlockLen() != 0:
		return t.Type
	case role == nn.Logits:
		return graph.Q8_0
	}
	return c.quantize
}
