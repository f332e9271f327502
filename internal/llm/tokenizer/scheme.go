package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
	"golang.org/x/text/unicode/norm"
)

// spaceMark is how SentencePiece spells a space.
const spaceMark = "▁"

// scheme says how text is prepared, and cut into the words that merging works on.
type scheme struct {
	byteLevel  bool // else characters are merged, and fall back to bytes
	byScore    bool // else by the list of merges
	wholeWords bool // a word that is a token skips merging
	forms      []norm.Form
	prefix     prefixRule
	splitters  []*regexp2.Regexp // each cuts the pieces of the one before
	wordPiece  *wordPiece        // if set, it stands in for all of the above
}

// prefixRule says which runs of text between added tokens gain a leading space.
type prefixRule int

const (
	prefixNever prefixRule = iota
	prefixEach
	prefixEachIfMissing
	prefixFirstIfMissing
)

func (r prefixRule) applies(run string, first bool) bool {
	missing := !strings.HasPrefix(run, " ") && !strings.HasPrefix(run, spaceMark)
	return r == prefixEach || missing && (r == prefixEachIfMissing || r == prefixFirstIfMissing && first)
}

// The patterns that the models were trained with.
const (
	digitPattern  = `\p{N}`
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Pattern = wordPattern + `|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|` + spacePattern
	qwen2Pattern  = wordPattern + `|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|` + spacePattern
	tekkenPattern = leadPattern + upperPattern + `*` + lowerPattern + `+|` + leadPattern + upperPattern + `+` + lowerPattern + `*` +
		`|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|` + spacePattern
	markedWordPattern = spaceMark + `[^` + spaceMark + `]*`

	leadPattern  = `[^\r\n\p{L}\p{N}]?`
	wordPattern  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|` + leadPattern + `\p{L}+`
	upperPattern = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lowerPattern = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	spacePattern = `\s*[\r\n]+|\s+(?!\S)|\s+`
)

type preTokenizer struct {
	names      []string // as in GGUF's tokenizer.ggml.pre
	patterns   []string
	wholeWords bool
	addBOS     bool // where the file does not say
}

var preTokenizers = []preTokenizer{
	{names: []string{"gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "mellum", "trillion"}, patterns: []string{gpt2Pattern}},
	{names: []string{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"}, patterns: []string{digitPattern, gpt2Pattern}},
	{names: []string{"llama-bpe", "llama3", "llama-v3", "falcon3"}, patterns: []string{llama3Pattern}, wholeWords: true, addBOS: true},
	{names: []string{"dbrx", "smaug-bpe"}, patterns: []string{llama3Pattern}},
	{names: []string{"qwen2", "deepseek-r1-qwen", "stablelm2"}, patterns: []string{qwen2Pattern}},
	{names: []string{"tekken"}, patterns: []string{tekkenPattern}, wholeWords: true, addBOS: true},
}

func findPreTokenizer(name string) (preTokenizer, error) {
	var known []string
	for _, pre := range preTokenizers {
		if slices.Contains(pre.names, name) {
			return pre, nil
		}
		known = append(known, pre.names[0])
	}
	if name == "" || name == "default" {
		return preTokenizer{}, fmt.Errorf("the vocabulary names no pre-tokenizer: convert the model again, so that tokenizer.ggml.pre is set (weft knows %s)",
			strings.Join(known, ", "))
	}
	return preTokenizer{}, fmt.Errorf("unknown pre-tokenizer %q: weft knows %s and their aliases", name, strings.Join(known, ", "))
}

func schemeByName(v Vocab) (scheme, error) {
	switch v.Model {
	case "llama":
		s := scheme{byScore: true, prefix: prefixEach}
		if v.NoSpacePrefix {
			s.prefix = prefixNever
		}
		return s, nil
	case "bert":
		return scheme{wordPiece: wordPieceOfGGUF(v.Tokens)}, nil
	case "gpt2":
		pre, err := findPreTokenizer(v.Pre)
		if err != nil {
			return scheme{}, err
		}
		s := scheme{byteLevel: true, wholeWords: pre.wholeWords}
		return s, s.splitBy(pre.patterns...)
	default:
		return scheme{}, fmt.Errorf(`unknown tokenizer %q: weft reads byte-level BPE ("gpt2"), SentencePiece ("llama") and WordPiece ("bert")`, v.Model)
	}
}

// foreignPatternTimeout stops a model's own pattern from backtracking for ever.
const foreignPatternTimeout = 2 * time.Second

var linearPatterns = []string{digitPattern, digitPattern + "+", gpt2Pattern, llama3Pattern, qwen2Pattern, tekkenPattern, markedWordPattern}

func (s *scheme) splitBy(patterns ...string) error {
	for _, pattern := range patterns {
		re, err := regexp2.Compile(pattern)
		if err != nil {
			return fmt.Errorf("the pre-tokenizer's pattern: %w", err)
		}
		if !slices.Contains(linearPatterns, pattern) {
			re.MatchTimeout = foreignPatternTimeout
		}
		s.splitters = append(s.splitters, re)
	}
	return nil
}

// split yields every match and every gap between matches. Together they are
// text's own bytes, also where those are not UTF-8.
func split(splitters []*regexp2.Regexp, text string, yield func(string)) {
	if len(splitters) == 0 {
		yield(text)
		return
	}
	runesDone := 0
	cutAt := func(runeIndex int) {
		n := 0
		for ; runesDone < runeIndex; runesDone++ {
			_, size := utf8.DecodeRuneInString(text[n:])
			n += size
		}
		if n > 0 {
			split(splitters[1:], text[:n], yield)
			text = text[n:]
		}
	}
	runes := []rune(text)
	// After a timeout the rest is one piece, which loses no text.
	_ = splitters[0].FindRunesMatches(runes, 0, func(m regexp2.MatchView) bool {
		start, length, _ := m.GroupRange(0)
		cutAt(start)
		cutAt(start + length)
		return true
	})
	cutAt(len(runes))
}
