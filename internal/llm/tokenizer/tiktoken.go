package tokenizer

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// parseTiktoken reads tiktoken.model, whose lines each have a token's bytes in base 64 and its id.
func parseTiktoken(text string, cfg *folderConfig) (*definition, error) {
	d := &definition{single: bareText, pair: bertPair(None, None, 1)}
	number := 0
	for line := range strings.Lines(text) {
		number++
		encoded, rank, _ := strings.Cut(strings.TrimSpace(line), " ")
		if encoded == "" {
			continue
		}
		token, err := base64.StdEncoding.DecodeString(encoded)
		id, idErr := strconv.ParseInt(rank, 10, 64)
		if err != nil || idErr != nil {
			return nil, fmt.Errorf("line %d is not a token and its id: download the file again", number)
		}
		if err := d.vocab.set(id, byteCharacters.of(string(token)), Normal); err != nil {
			return nil, err
		}
	}
	for _, token := range cfg.addedTokens() {
		if err := d.setAdded(token); err != nil {
			return nil, err
		}
	}
	// The pattern is in the model's Python code, so it is known only for the models that weft knows.
	if d.vocab.find("<|im_middle|>") == None && !strings.Contains(string(cfg.AutoMap), "tokenization_kimi") {
		return nil, errors.New("this format is read for Kimi models alone: add the model's tokenizer.json, or use a GGUF file of the model")
	}
	return d, d.defineTiktoken()
}

// defineTiktoken sets up BPE with no list of merges: the token with the lowest id is made first.
func (d *definition) defineTiktoken() error {
	d.vocab.Scores, d.unknown = make([]float32, len(d.vocab.Tokens)), None
	for id := range d.vocab.Scores {
		d.vocab.Scores[id] = -float32(id)
	}
	d.scheme = scheme{algorithm: mergeByScore, byteLevel: true, wholeWords: true}
	err := d.scheme.splitBy(kimiPattern)
	d.scheme.spelling = byteCharacters
	return err
}
