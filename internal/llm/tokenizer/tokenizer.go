// Package tokenizer turns text into a language model's token ids and back, by
// byte-level BPE, SentencePiece, Unigram or WordPiece, from GGUF metadata or a
// Hugging Face folder.
package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// None stands for a token that a vocabulary does not have.
const None int32 = -1

// maxTokens is several times the largest vocabulary in use.
const maxTokens = 1 << 21

// Kind is a token's role. The values are GGUF's.
type Kind int32

// The kinds of token.
const (
	Normal      Kind = 1
	Unknown     Kind = 2
	Control     Kind = 3 // matched whole, and only when special tokens are parsed
	UserDefined Kind = 4 // matched whole, always
	Unused      Kind = 5
	Byte        Kind = 6 // spelled <0x0A>
)

func (k Kind) isControl() bool { return k == Control || k == Unknown }

func (k Kind) isAdded() bool { return k.isControl() || k == UserDefined }

// Vocab describes a tokenizer as GGUF does. New keeps its slices.
type Vocab struct {
	Model  string // "gpt2" (byte-level BPE), "llama" (SentencePiece), "gemma4" (BPE), "t5" (Unigram) or "bert" (WordPiece)
	Pre    string // byte-level BPE's pre-tokenizer, such as "llama-bpe"
	Tokens []string
	Kinds  []Kind    // one per token; nil makes all Normal
	Scores []float32 // SentencePiece and Unigram: one per token, and the higher is preferred
	Merges []string  // BPE: "left right", and the earlier merges first

	BOS, EOS       int32   // None if there is none
	Ends           []int32 // further tokens that end an answer
	AddBOS, AddEOS bool
	NoSpacePrefix  bool    // SentencePiece and Unigram: do not put a space before the text
	Infill         *Infill // as far as the files name its tokens; may be nil
	ChatTemplate   string
	ToolTemplate   string // the template named tool_use
}

// definition is all that a model's files say about its tokenizer.
type definition struct {
	vocab        Vocab
	scheme       scheme
	rules        map[int32]matchRules // of the added tokens that have any
	unknown      int32                // stands for text that has no token, or None
	single, pair frame
}

// Tokenizer is immutable, and safe for concurrent use.
type Tokenizer struct {
	definition
	ids, ranks index
	// Added tokens are matched in the text as it is given, or else once it is normalized.
	added, addedNormalized addedTokens
	byteIDs                [256]int32
	ends                   []int32
	lattice                latticeLimits
}

// New returns the tokenizer that v describes.
func New(v Vocab) (*Tokenizer, error) {
	d, err := define(v, ggufSettings{unknown: None, separator: None})
	if err != nil {
		return nil, err
	}
	return d.build()
}

// build indexes a definition whose vocabulary has been checked.
func (d *definition) build() (*Tokenizer, error) {
	v := &d.vocab
	for _, s := range slices.Concat(d.single, d.pair) {
		if !s.isText() && v.outside(s.token) {
			return nil, fmt.Errorf("the token %d that goes round a text is outside the vocabulary of %d tokens", s.token, len(v.Tokens))
		}
	}
	t := &Tokenizer{definition: *d, ids: newIndex(v.Tokens), ranks: newIndex(v.Merges)}
	for i, kind := range v.Kinds {
		if !kind.isAdded() {
			continue
		}
		token := addedToken{id: int32(i), control: kind.isControl(), matchRules: d.rules[int32(i)]}
		// Normalizing must never turn a user's text into a control token.
		if token.Normalized && !token.control {
			t.addedNormalized.insert(d.scheme.normalize(v.Tokens[i]), token)
		} else {
			t.added.insert(v.Tokens[i], token)
		}
	}
	for b := range t.byteIDs {
		switch {
		case d.scheme.byteLevel:
			t.byteIDs[b] = t.textToken([]byte(string(byteRunes[b])))
		case d.scheme.byteFallback:
			t.byteIDs[b] = t.ids.find(fmt.Sprintf("<0x%02X>", b))
		default:
			t.byteIDs[b] = None
		}
	}
	if d.scheme.algorithm == unigram {
		t.lattice = latticeLimitsOf(v)
	}
	t.ends = t.findEnds()
	return t, nil
}

func (v *Vocab) check() error {
	n := len(v.Tokens)
	switch {
	case n == 0:
		return errors.New("the vocabulary has no tokens")
	case n > maxTokens:
		return fmt.Errorf("the vocabulary has %d tokens, and the limit is %d", n, maxTokens)
	case len(v.Kinds) != n:
		return fmt.Errorf("the vocabulary has %d tokens but %d token types", n, len(v.Kinds))
	case v.Scores != nil && len(v.Scores) != n:
		return fmt.Errorf("the vocabulary has %d tokens but %d scores", n, len(v.Scores))
	}
	for _, id := range append([]int32{v.BOS, v.EOS}, v.Ends...) {
		if id < None || int(id) >= n {
			return fmt.Errorf("special token %d is outside the vocabulary of %d tokens", id, n)
		}
	}
	return nil
}

// find is the id of a spelling, or None. It reads the whole list, and serves until the index is built.
func (v *Vocab) find(spelling string) int32 {
	if spelling == "" {
		return None
	}
	return int32(slices.Index(v.Tokens, spelling))
}

func (v *Vocab) outside(id int32) bool { return id < 0 || int(id) >= len(v.Tokens) }

// Len is the number of tokens. A model may have more rows of logits than this.
func (t *Tokenizer) Len() int { return len(t.vocab.Tokens) }

// BOS is the token that begins a text, or None.
func (t *Tokenizer) BOS() int32 { return t.vocab.BOS }

// EOS is the token that ends a text, or None.
func (t *Tokenizer) EOS() int32 { return t.vocab.EOS }

// EndTokens lists every token that ends an answer.
func (t *Tokenizer) EndTokens() []int32 { return slices.Clone(t.ends) }

// IsEnd reports whether id ends an answer.
func (t *Tokenizer) IsEnd(id int32) bool { return slices.Contains(t.ends, id) }

// ChatTemplate is the model's Jinja source, or empty if it has none.
func (t *Tokenizer) ChatTemplate() string { return t.vocab.ChatTemplate }

// ToolTemplate is the Jinja source for requests with tools, or empty if the model has no separate one.
func (t *Tokenizer) ToolTemplate() string { return t.vocab.ToolTemplate }

// Token is the vocabulary's spelling of id, or empty if there is no such token.
func (t *Tokenizer) Token(id int32) string {
	if id < 0 || int(id) >= t.Len() {
		return ""
	}
	return t.vocab.Tokens[id]
}

// Lookup finds a token by the vocabulary's spelling of it.
func (t *Tokenizer) Lookup(spelling string) (int32, bool) {
	id := t.ids.find(spelling)
	return id, id != None
}

// Controls lists the spellings that are tokens only when special tokens are parsed.
func (t *Tokenizer) Controls() []string {
	var spellings []string
	for id, kind := range t.vocab.Kinds {
		if kind.isControl() && t.vocab.Tokens[id] != "" {
			spellings = append(spellings, t.vocab.Tokens[id])
		}
	}
	return spellings
}

// textToken finds a token that ordinary text may become, or None.
func (t *Tokenizer) textToken(spelling []byte) int32 {
	id := t.ids.findBytes(spelling)
	if id == None || t.vocab.Kinds[id].isControl() || t.vocab.Kinds[id] == Byte {
		return None
	}
	return id
}
