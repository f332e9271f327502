package models

import (
	"cmp"
	"errors"
	"slices"

	"github.com/weft/weft/internal/llm/modelfile"
)

// readEmbedder settles how the model pools, and what follows the pooling.
func (c *common) readEmbedder(f *modelfile.File) error {
	if err := f.ReadEmbedder(); err != nil {
		return err
	}
	e := f.Embedder
	c.Pooling, c.Dense, c.KeepsLength, c.Reranks = cmp.Or(e.Pooling, c.Pooling), e.Dense, e.KeepsLength, e.Labels > 0
	if !c.Reranks {
		return nil
	}
	switch {
	case c.Bidirectional:
		c.Pooling = modelfile.FirstPooling
	case e.PairPrompt != "" || e.PairInChat:
		c.Pooling = modelfile.LastPooling
	default:
		return errors.New("this is a classifier or a cross-encoder with no prompt for a query and a document: use a reranker as its makers publish it, or a GGUF of that")
	}
	c.Dense = append(slices.Clip(c.Dense), modelfile.Dense{Name: modelfile.Classifier, Outputs: e.Labels})
	return nil
}
