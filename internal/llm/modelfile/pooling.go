package modelfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Pooling is how an embedding model makes one vector of a text's many.
// The values are those of a GGUF's pooling_type.
type Pooling int

// The poolings. A model that predicts text has none.
const (
	NoPooling Pooling = iota
	MeanPooling
	FirstPooling // the CLS token's
	LastPooling
	// RankPooling marks a reranker in a GGUF. [File.ReadEmbedder] never gives it.
	RankPooling
)

// Dense is a linear module that follows the pooling.
type Dense struct {
	Name    string
	Outputs int64
	Tanh    bool
}

// Classifier is the module that gives a reranker's logits.
const Classifier = "cls.output"

// Embedder is what a model's files say about embedding and reranking. It is the
// zero value for a model that predicts text.
type Embedder struct {
	Pooling     Pooling
	Dense       []Dense
	KeepsLength bool // its vectors are not normalised, since their lengths are part of its similarity
	Dimensions  int  // how many of a vector's values to give by default; 0 is all

	Prompts       map[string]string // by name, to go before a text
	Prompt        string            // the default one
	PoolsNoPrompt bool              // the prompt's tokens are to be left out of the pooling
	Lowercase     bool

	// Labels is how many logits a reranker has: one, or those of yes and no. It is 0 in any other model.
	Labels int64
	// PairPrompt has {query} and {document}, in a reranker that is asked in words. A folder has
	// a chat template for that instead, and PairInChat is set.
	PairPrompt string
	PairInChat bool
}

// ReadEmbedder sets f.Embedder, and adds the tensors of its modules to those that Adopt found.
func (f *File) ReadEmbedder() error {
	var s struct {
		Pooling int64    `gguf:"pooling_type" range:"-1,4294967295"`
		Labels  []string `gguf:"classifier.output_labels"` // which embedding models may have too
		Classes []string `hf:"architectures"`
	}
	if err := f.Settings.Decode(&s); err != nil {
		return err
	}
	pooling := Pooling(max(int32(s.Pooling), 0)) // llama.cpp saves "unspecified" as −1, or as that unsigned
	if pooling > RankPooling {
		return fmt.Errorf("the setting pooling_type is %d, which is not supported: use a model with mean, CLS, last-token or rank pooling", pooling)
	}
	if f.IsFolder {
		if err := f.readModules(); err != nil || f.Embedder.Pooling != NoPooling {
			return err
		}
	}
	e := &f.Embedder
	classifier, hasClassifier := f.Tensors[Classifier+".weight"]
	classifies := slices.ContainsFunc(s.Classes, func(class string) bool { return strings.HasSuffix(class, "ForSequenceClassification") })
	if !classifies && pooling != RankPooling && (f.IsFolder || !hasClassifier) {
		e.Pooling = pooling
		return nil
	}
	if e.Labels = int64(max(len(s.Labels), 1)); hasClassifier {
		e.Labels = classifier.Len() / max(classifier.Shape[0], 1)
	}
	switch {
	case e.Labels != 1 && !slices.Equal(s.Labels, []string{"yes", "no"}):
		return fmt.Errorf("this is a classifier with %d labels: use a reranker, which gives one score, or an embedding model", e.Labels)
	case e.Prompt != "":
		return errors.New("config_sentence_transformers.json has a default_prompt_name, which is not supported in a cross-encoder: use a model without it")
	}
	return nil
}
