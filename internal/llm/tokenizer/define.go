package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ggufSettings are what a GGUF file can say beyond a Vocab.
type ggufSettings struct {
	architecture       string
	unknown, separator int32
	oneTokenType       bool
	removeExtraSpaces  bool
	charsMap           []byte
	bert               *bertNormalizer
}

// define works out the tokenizer that GGUF's names stand for.
func define(v Vocab, s ggufSettings) (*definition, error) {
	if v.Kinds == nil {
		v.Kinds = slices.Repeat([]Kind{Normal}, len(v.Tokens))
	}
	if err := v.check(); err != nil {
		return nil, err
	}
	d := &definition{vocab: v, unknown: s.unknown}
	if v.outside(d.unknown) {
		d.unknown = int32(slices.Index(v.Kinds, Unknown))
	}
	d.defineFrames(s)
	switch v.Model {
	case "gpt2":
		return d, d.defineByteLevel(s)
	case "llama":
		d.stripAfterPhi3Controls()
		return d, d.defineSentencePiece(mergeByScore, s)
	case "gemma4":
		d.vocab.NoSpacePrefix = true
		return d, d.defineSentencePiece(mergeByRank, s)
	case "t5":
		if v.Scores == nil {
			return nil, errors.New("the Unigram vocabulary has no scores (tokenizer.ggml.scores): convert the model again")
		}
		return d, d.defineSentencePiece(unigram, s)
	case "bert":
		d.defineWordPiece(s)
		return d, nil
	default:
		return nil, fmt.Errorf(`unknown tokenizer %q (tokenizer.ggml.model): weft reads "gpt2", "llama", "gemma4", "t5" and "bert"`, v.Model)
	}
}

func (d *definition) defineFrames(s ggufSettings) {
	v, first, last := &d.vocab, None, None
	if v.AddBOS {
		first = v.BOS
	}
	if v.AddEOS {
		last = v.EOS
	}
	d.single = frameOf(0, first, firstText, last)
	switch {
	case v.Model == "bert" && !s.oneTokenType:
		d.pair = bertPair(first, last, 1)
	case v.Model != "bert" && last != None && s.separator == last:
		d.pair = robertaPair(first, last)
	default:
		d.pair = bertPair(first, last, 0)
	}
}

func (d *definition) defineByteLevel(s ggufSettings) error {
	pre, err := findPreTokenizer(d.vocab.Pre, s.architecture)
	if err != nil {
		return err
	}
	if len(d.vocab.Merges) == 0 && d.vocab.Pre == "kimi-k2" {
		return d.defineTiktoken()
	}
	// Converters name the end of a text as the unknown token, which no byte may become.
	d.unknown = None
	err = d.scheme.splitBy(pre.patterns...)
	d.scheme.byteLevel, d.scheme.spelling, d.scheme.wholeWords = true, byteCharacters, pre.wholeWords
	return err
}

func (d *definition) defineSentencePiece(a algorithm, s ggufSettings) error {
	sc := &d.scheme
	*sc = scheme{algorithm: a, byteFallback: a != unigram || slices.Contains(d.vocab.Kinds, Byte), fuseUnknown: true}
	if len(s.charsMap) > 0 {
		m, err := parseCharsMap(s.charsMap)
		if err != nil {
			return err
		}
		sc.normalizers = append(sc.normalizers, inWindows(m.byLongestRule))
	}
	if s.removeExtraSpaces {
		sc.addStep(step{pattern: pattern{class: func(r rune) bool { return r == ' ' }}, behavior: removed})
	}
	if sc.leadingSpace = s.removeExtraSpaces || !d.vocab.NoSpacePrefix; sc.leadingSpace {
		sc.addStep(step{rewrite: withSpace})
	}
	sc.spelling = markedSpaces
	return nil
}

// stripAfterPhi3Controls restores what GGUF has no key for: the tokens that Phi-3
// added to Llama's vocabulary swallow the white space after them.
func (d *definition) stripAfterPhi3Controls() {
	v := &d.vocab
	if v.find("<|end|>") == None || v.find("<|user|>") == None || v.find("<|assistant|>") == None {
		return
	}
	d.rules = map[int32]matchRules{}
	for id, token := range v.Tokens {
		if v.Kinds[id].isAdded() && token != "<unk>" && token != "<s>" && token != "<|endoftext|>" {
			d.rules[int32(id)] = matchRules{StripRight: true}
		}
	}
}

func (d *definition) defineWordPiece(s ggufSettings) {
	if s.bert == nil {
		uncased := !hasCapitals(d.vocab.Tokens)
		s.bert = &bertNormalizer{true, true, uncased, uncased}
	}
	if d.unknown == None {
		d.unknown = d.vocab.find("[UNK]") // converters mark it as a control token
	}
	d.scheme = scheme{
		normalizers: []normalizer{inWindows(s.bert.normalize)}, steps: []step{dropSpaces, isolatePunctuation},
		algorithm: wordPiece, pieceMarks: pieceMarks{start: spaceMark, maxRunes: bertMaxRunes}, leadingSpace: true,
	}
}

// hasCapitals tells a cased WordPiece vocabulary, for the files that do not say.
func hasCapitals(tokens []string) bool {
	return slices.ContainsFunc(tokens, func(token string) bool {
		return len(token) == len(spaceMark)+1 && strings.HasPrefix(token, spaceMark) && token != strings.ToLower(token)
	})
}
