package runner

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/weft/weft/graph"
)

// Weights sums up a model's tensors.
type Weights struct {
	Parameters, Bytes int64
	Type              graph.Type // that holds most parameters
}

// Weights needs only the model's headers.
func (r *Runner) Weights() (w Weights) {
	byType := map[graph.Type]int64{}
	for _, t := range r.Model.Tensors {
		w.Bytes += t.Bytes()
		w.Parameters += t.Len()
		byType[t.Type] += t.Len()
	}
	w.Type = slices.MaxFunc(slices.Sorted(maps.Keys(byType)), func(a, b graph.Type) int { return cmp.Compare(byType[a], byType[b]) })
	return w
}

// Capabilities lists what a model can do, in ollama's words. It needs the tokenizer, and no load.
func (r *Runner) Capabilities(ctx context.Context) (names []string, err error) {
	switch {
	case r.Network.Reranks:
		return []string{"reranking"}, nil
	case r.Network.Embeds():
		return []string{"embedding"}, nil
	}
	thinks := false
	if r.Template != nil {
		if thinks, err = r.Template.Thinks(ctx); err != nil {
			return nil, err
		}
	}
	_, fills := r.Tokenizer.Infill()
	for _, c := range []struct {
		name string
		has  bool
	}{{"completion", true}, {"tools", r.Template != nil}, {"insert", fills}, {"vision", r.readsImages()}, {"thinking", thinks}} {
		if c.has {
			names = append(names, c.name)
		}
	}
	return names, nil
}
