// Package tokenizer turns text into a language model's token ids and back, by
// byte-level BPE, SentencePiece or WordPiece, from GGUF metadata or a Hugging Face folder.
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

// Vocab describes a tokenizer as GGUF does. New keeps its slices.
type Vocab struct {
	Model  string // "gpt2" for byte-level BPE, "llama" for SentencePiece, "bert" for WordPiece
	Pre    string // byte-level BPE's pre-tokenizer, such as "llama-bpe"
	Tokens []string
	Kinds  []Kind    // one per token; nil makes all Normal
	Scores []float32 // SentencePiece: one per token, and the higher merges first
	Merges []string  // BPE: "left right", and the earlier merges first

	BOS, EOS       int32   // None if there is none
	Ends           []int32 // further tokens that end an answer
	AddBOS, AddEOS bool
	NoSpacePrefix  bool // SentencePiece: do not put a space before the text
	ChatTemplate   string
	ToolTemplate   string // the template named tool_use
}

// Tokenizer is immutable, and safe for concurrent use.
type Tokenizer struct {
	vocab   Vocab
	scheme  scheme
	ids     index
	ranks   index
	added   addedTokens
	byteIDs [256]int32
	unknown int32
	ends    []int32
}

// New returns the tokenizer that v describes.
func New(v Vocab) (*Tokenizer, error) {
	s, err := schemeByName(v)
	if err != nil {
		return nil, err
	}
	return build(v, s, nil)
}

func build(v Vocab, s scheme, edges map[int32]edgeRules) (*Tokenizer, error) {
	if v.Kinds == nil {
		v.Kinds = slices.Repeat([]Kind{Normal}, len(v.Tokens))
	}
	if err := v.check(); err != nil {
		return nil, err
	}
	t := &Tokenizer{vocab: v, scheme: s, ids: newIndex(v.Tokens), ranks: newIndex(v.Merges), unknown: None}
	for i, kind := range v.Kinds {
		if kind.isControl() || kind == UserDefined {
			t.added.insert(v.Tokens[i], addedToken{id: int32(i), control: kind.isControl(), edgeRules: edges[int32(i)]})
		}
		if kind == Unknown && t.unknown == None {
			t.unknown = int32(i)
		}
	}
	if s.wordPiece != nil && t.unknown == None {
		t.unknown = t.ids.find("[UNK]") // converters mark it as a control token
	}
	for b := range t.byteIDs {
		if s.byteLevel {
			t.byteIDs[b] = t.textToken(string(byteRunes[b]))
		} else {
			t.byteIDs[b] = t.ids.find(fmt.Sprintf("<0x%02X>", b))
		}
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

// endSpellings end an answer whatever the model's files say, since many name
// only the token that ends a document and not the one that ends a turn.
var endSpellings = []string{
	"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|end|>",
}

func (t *Tokenizer) findEnds() []int32 {
	ends := append([]int32{t.vocab.EOS}, t.vocab.Ends...)
	for _, spelling := range endSpellings {
		ends = append(ends, t.ids.find(spelling))
	}
	slices.Sort(ends)
	return slices.DeleteFunc(slices.Compact(ends), func(id int32) bool { return id == None })
}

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
func (t *Tokenizer) textToken(spelling string) int32 {
	id := t.ids.find(spelling)
	if id == None || t.vocab.Kinds[id].isControl() || t.vocab.Kinds[id] == Byte {
		return None
	}
	return id
}
