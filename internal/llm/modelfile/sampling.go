package modelfile

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/weft/weft/internal/format/gguf"
)

// Sampling is what a model's publisher suggests. A nil field has no suggestion.
type Sampling struct {
	Temperature      *float64 `gguf:"temp" hf:"temperature"`
	TopK             *int     `gguf:"top_k" hf:"top_k" range:"-1,1e9"`
	TopP             *float64 `gguf:"top_p" hf:"top_p" range:"0,1"`
	MinP             *float64 `gguf:"min_p" hf:"min_p" range:"0,1"`
	RepeatPenalty    *float64 `gguf:"penalty_repeat" hf:"repetition_penalty" range:"0.01,100"`
	RepeatWindow     *int     `gguf:"penalty_last_n" range:"-1,1e9"` // −1 is the whole text
	FrequencyPenalty float64  `hf:"frequency_penalty" range:"-100,100"`
	PresencePenalty  float64  `hf:"presence_penalty" range:"-100,100"`
	Suppressed       []int32  `hf:"suppress_tokens"` // tokens that are never chosen
}

// suggestions adds the ways of choosing tokens that weft does not have.
type suggestions struct {
	Sampling
	Sample   *bool     `hf:"do_sample"`
	BadWords [][]int32 `hf:"bad_words_ids"`

	_ Only `gguf:"xtc_probability" only:"0"`
	_ Only `gguf:"mirostat" only:"0"`
	_ Only `hf:"num_beams" only:"1"`
	_ Only `hf:"typical_p" only:"1"`
	_ Only `hf:"epsilon_cutoff" only:"0"`
	_ Only `hf:"eta_cutoff" only:"0"`
	_ Only `hf:"penalty_alpha" only:"0"`
	_ Only `hf:"no_repeat_ngram_size" only:"0"`
	_ Only `hf:"min_length" only:"0,1"`
	_ Only `hf:"min_new_tokens" only:"0"`
	_ Only `hf:"guidance_scale" only:"1"`
	_ Only `hf:"begin_suppress_tokens" only:",[]"`
	_ Only `hf:"sequence_bias" only:",[],{}"`
	_ Only `hf:"forced_bos_token_id"`
	_ Only `hf:"exponential_decay_length_penalty"`
}

// maxSuppressed bounds the logits that each step must edit.
const maxSuppressed = 1024

func (s suggestions) check() (Sampling, error) {
	for _, word := range s.BadWords {
		if len(word) != 1 {
			return s.Sampling, errors.New("the setting bad_words_ids has words of several tokens, which is not supported")
		}
		s.Suppressed = append(s.Suppressed, word[0])
	}
	if len(s.Suppressed) > maxSuppressed {
		return s.Sampling, fmt.Errorf("suppress_tokens has %d tokens, and the limit is %d", len(s.Suppressed), maxSuppressed)
	}
	if s.Sample != nil && !*s.Sample {
		s.Temperature = new(0.0)
	}
	return s.Sampling, nil
}

func ggufSampling(meta *gguf.Metadata) (Sampling, error) {
	var s suggestions
	if err := ggufSettings(meta, "general.sampling.").Decode(&s); err != nil {
		return s.Sampling, err
	}
	s.Suppressed, _ = meta.Int32s("tokenizer.ggml.suppress_tokens")
	return s.check()
}

func folderSampling(dir string) (Sampling, error) {
	path := filepath.Join(dir, "generation_config.json")
	settings, err := readSettings(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Sampling{}, nil
	} else if err != nil {
		return Sampling{}, err
	}
	var s suggestions
	if err = settings.Decode(&s); err == nil {
		s.Sampling, err = s.check()
	}
	if err != nil {
		return s.Sampling, fmt.Errorf("%s: %w, or take the setting out of that file", path, err)
	}
	if s.RepeatPenalty != nil {
		s.RepeatWindow = new(-1) // as transformers applies it
	}
	return s.Sampling, nil
}
