package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/dlclark/regexp2/v2"
	"golang.org/x/text/unicode/norm"
)

// stage is one of tokenizer.json's normalizers, pre-tokenizers or post-processors.
// Type says which of the other fields apply.
type stage struct {
	Type                                   string
	Normalizers, Pretokenizers, Processors []stage

	Prepend, Content, Replacement, Behavior string
	Pattern                                 struct{ String, Regex string }
	Invert                                  bool
	IndividualDigits                        bool   `json:"individual_digits"`
	PrependScheme                           string `json:"prepend_scheme"`
	AddPrefixSpace                          *bool  `json:"add_prefix_space"`
	UseRegex                                *bool  `json:"use_regex"`
	Split                                   *bool
	StripLeft                               bool   `json:"strip_left"`
	StripRight                              bool   `json:"strip_right"`
	CharsMap                                []byte `json:"precompiled_charsmap"`

	CleanText     bool  `json:"clean_text"`
	HandleChinese bool  `json:"handle_chinese_chars"`
	StripAccents  *bool `json:"strip_accents"`
	Lowercase     bool

	Single, Pair  []templatePiece
	SpecialTokens map[string]struct{ IDs []int32 } `json:"special_tokens"`
	CLS, Sep      json.RawMessage                  // a spelling and an id
}

func (st *stage) flatten() (flat []stage) {
	if st.Type == "" {
		return nil
	}
	if st.Type != "Sequence" {
		return []stage{*st}
	}
	for _, inner := range slices.Concat(st.Normalizers, st.Pretokenizers, st.Processors) {
		flat = append(flat, inner.flatten()...)
	}
	return flat
}

func (st *stage) compilePattern() (pattern, error) {
	return compilePattern(st.Pattern.Regex + regexp2.Escape(st.Pattern.String))
}

// marksSpaces reports whether the stage writes spaces as SentencePiece does.
func marksSpaces(st stage) bool {
	return st.Type == "Metaspace" || st.Type == "Replace" && st.Pattern.String == " " && st.Content == spaceMark
}

// stages are all that comes before the model.
type stages struct{ normalizers, preTokenizers []stage }

func (s stages) markSpaces() bool {
	return slices.ContainsFunc(slices.Concat(s.normalizers, s.preTokenizers), marksSpaces)
}

func unsupported(what, name string) error {
	return fmt.Errorf("unsupported %s %q: use a GGUF file of the model", what, name)
}

func unlessFalse(b *bool) bool { return b == nil || *b }

func (s *scheme) addStages(all stages, normalizedTokens bool) error {
	// Marking spaces is left until a word is spelled, unless something before that must see the marks.
	if last := len(all.normalizers) - 1; last >= 0 && marksSpaces(all.normalizers[last]) && !normalizedTokens {
		s.spelling = markedSpaces
	}
	for i, st := range all.normalizers {
		if s.spelling == markedSpaces && i == len(all.normalizers)-1 {
			break
		}
		n, err := normalizerOf(&st)
		if err != nil {
			return err
		}
		s.normalizers = append(s.normalizers, n)
		s.leadingSpace = s.leadingSpace || st.Type == "Prepend" && st.Prepend == spaceMark
	}
	for _, st := range all.preTokenizers {
		if err := s.addPreTokenizer(&st); err != nil {
			return err
		}
	}
	switch {
	case s.algorithm == wordPiece && (s.byteLevel || all.markSpaces()):
		return errors.New("WordPiece with a ByteLevel or Metaspace pre-tokenizer is not supported")
	case s.algorithm != wordPiece && s.byteLevel == all.markSpaces():
		return errors.New("the tokenizer is neither byte-level nor in SentencePiece's style, so its tokens could not be turned back into text")
	}
	return nil
}

// plainNormalizers have no settings.
var plainNormalizers = map[string]normalizer{
	"NFC": norm.NFC.String, "NFD": norm.NFD.String, "NFKC": norm.NFKC.String, "NFKD": norm.NFKD.String,
	"Lowercase":    lowercase,
	"StripAccents": func(text string) string { return without(unicode.M, text) },
}

func normalizerOf(st *stage) (normalizer, error) {
	if n, ok := plainNormalizers[st.Type]; ok {
		return inWindows(n), nil
	}
	switch st.Type {
	case "BertNormalizer":
		return inWindows(bertNormalizer{st.CleanText, st.HandleChinese, *cmp.Or(st.StripAccents, &st.Lowercase), st.Lowercase}.normalize), nil
	case "Precompiled":
		if len(st.CharsMap) == 0 {
			return func(text string) string { return text }, nil
		}
		m, err := parseCharsMap(st.CharsMap)
		return inWindows(m.byGrapheme), err
	case "Prepend":
		return func(text string) string { return st.Prepend + text }, nil
	case "Strip":
		return st.strip, nil
	case "Replace":
		if st.Pattern.String != "" {
			return func(text string) string { return strings.ReplaceAll(text, st.Pattern.String, st.Content) }, nil
		}
		p, err := st.compilePattern()
		return replacing(p, st.Content), err
	default:
		return nil, unsupported("normalizer", st.Type)
	}
}

func (st *stage) strip(text string) string {
	if st.StripLeft {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	if st.StripRight {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	}
	return text
}

var behaviors = map[string]behavior{
	"": isolated, "Isolated": isolated, "Removed": removed, "Contiguous": contiguous,
	"MergedWithPrevious": mergedWithPrevious, "MergedWithNext": mergedWithNext,
}

func (s *scheme) addPreTokenizer(st *stage) error {
	b, ok := behaviors[st.Behavior]
	if !ok {
		return unsupported("pre-tokenizer behavior", st.Behavior)
	}
	switch st.Type {
	case "ByteLevel":
		return s.addByteLevel(st)
	case "Metaspace":
		return s.addMetaspace(st)
	case "Split":
		if st.Pattern.String == " " && s.spelling == markedSpaces && !st.Invert {
			return nil // Gemma's cuts at spaces once none is left.
		}
		p, err := st.compilePattern()
		p.keepsMatches = st.Invert
		s.addStep(step{pattern: p, behavior: b, invert: st.Invert})
		return err
	case "Digits":
		if !st.IndividualDigits {
			b = contiguous
		}
		s.addStep(step{pattern: pattern{class: unicode.IsNumber}, behavior: b})
	case "Punctuation":
		s.addStep(step{pattern: isolatePunctuation.pattern, behavior: b})
	case "WhitespaceSplit":
		s.addStep(dropSpaces)
	case "Whitespace":
		s.addStep(dropSpaces)
		s.addStep(step{pattern: pattern{class: isWordRune}, behavior: contiguous})
	case "BertPreTokenizer":
		s.addStep(dropSpaces)
		s.addStep(isolatePunctuation)
	default:
		return unsupported("pre-tokenizer", st.Type)
	}
	return nil
}

func (s *scheme) addByteLevel(st *stage) (err error) {
	if s.byteLevel {
		return errors.New("more than one ByteLevel pre-tokenizer is not supported")
	}
	if unlessFalse(st.AddPrefixSpace) {
		s.addStep(step{rewrite: withSpaceIfMissing})
	}
	if unlessFalse(st.UseRegex) {
		err = s.splitBy(gpt2Pattern)
	}
	s.byteLevel, s.spelling = true, byteCharacters
	return err
}

func (s *scheme) addMetaspace(st *stage) error {
	if st.Replacement != spaceMark {
		return unsupported("Metaspace replacement", st.Replacement)
	}
	s.spelling = asWritten // these steps take a space and its mark alike
	if st.PrependScheme != "never" && unlessFalse(st.AddPrefixSpace) {
		s.addStep(step{rewrite: withMarkIfMissing, onlyFirst: st.PrependScheme == "first"})
		s.leadingSpace = true
	}
	if unlessFalse(st.Split) {
		s.addStep(cutBeforeSpaces)
	}
	s.spelling = markedSpaces
	return nil
}
