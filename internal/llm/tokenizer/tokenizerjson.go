package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dlclark/regexp2/v2"
	"github.com/tidwall/gjson"
	"golang.org/x/text/unicode/norm"
)

// tokenizerFile is the part of tokenizer.json that decides ids.
type tokenizerFile struct {
	Added []struct {
		ID      int32
		Content string
		Special bool
		edgeRules
	} `json:"added_tokens"`
	Normalizer    stage
	PreTokenizer  stage `json:"pre_tokenizer"`
	PostProcessor stage `json:"post_processor"`
	Model         struct {
		Type         string
		Unknown      string `json:"unk_token"`
		ByteFallback bool   `json:"byte_fallback"`
		IgnoreMerges bool   `json:"ignore_merges"`
		WordPrefix   string `json:"continuing_subword_prefix"`
		WordSuffix   string `json:"end_of_word_suffix"`
		MaxWordRunes int    `json:"max_input_chars_per_word"`
	}

	tokens, merges gjson.Result
}

// stage is a normaliser, a pre-tokenizer or a post-processor. Type says which
// of the other fields apply.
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

	CleanText     bool  `json:"clean_text"`
	HandleChinese bool  `json:"handle_chinese_chars"`
	StripAccents  *bool `json:"strip_accents"`
	Lowercase     bool

	Single   []struct{ SpecialToken struct{ ID string } }
	CLS, Sep []json.RawMessage // a spelling and an id
}

// steps flattens sequences.
func (st *stage) steps() []*stage {
	if st.Type == "" {
		return nil
	}
	if st.Type != "Sequence" {
		return []*stage{st}
	}
	var steps []*stage
	for _, inner := range slices.Concat(st.Normalizers, st.Pretokenizers, st.Processors) {
		steps = append(steps, inner.steps()...)
	}
	return steps
}

// parseTokenizerFile cuts the two long lists out for gjson, which reads them
// in place and several times faster than encoding/json does.
func parseTokenizerFile(text string) (*tokenizerFile, error) {
	f := &tokenizerFile{}
	var rest strings.Builder
	done := 0
	gjson.Get(text, "model").ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "vocab":
			f.tokens = value
		case "merges":
			f.merges = value
		default:
			return true
		}
		if value.Index >= done && value.Index+len(value.Raw) <= len(text) {
			rest.WriteString(text[done:value.Index] + "null")
			done = value.Index + len(value.Raw)
		}
		return true
	})
	return f, json.Unmarshal([]byte(rest.String()+text[done:]), f)
}

// mergeList reads merges written as "left right", or as pairs.
func (f *tokenizerFile) mergeList() (merges []string, err error) {
	var parts []string
	collect := func(_, part gjson.Result) bool {
		parts = append(parts, part.Str)
		return true
	}
	f.merges.ForEach(func(_, merge gjson.Result) bool {
		parts = parts[:0]
		merge.ForEach(collect)
		if merges = append(merges, strings.Join(parts, " ")); !strings.Contains(merges[len(merges)-1], " ") {
			err = fmt.Errorf("merge %d is not a pair", len(merges))
		}
		return err == nil
	})
	return merges, err
}

func (f *tokenizerFile) tokenizer(cfg *folderConfig) (*Tokenizer, error) {
	s, err := f.scheme()
	if err != nil {
		return nil, err
	}
	v, err := f.vocab()
	if err != nil {
		return nil, err
	}
	f.frame(&v)
	cfg.apply(&v)
	edges := map[int32]edgeRules{}
	for _, added := range f.Added {
		edges[added.ID] = added.edgeRules
	}
	return build(v, s, edges)
}

func (f *tokenizerFile) vocab() (Vocab, error) {
	merges, err := f.mergeList()
	v := Vocab{Merges: merges, BOS: None, EOS: None}
	set := func(id int64, spelling string, kind Kind) {
		if id < 0 || id >= maxTokens {
			err = fmt.Errorf("token %q has id %d, outside 0 to %d", spelling, id, maxTokens-1)
			return
		}
		for len(v.Tokens) <= int(id) {
			v.Tokens, v.Kinds = append(v.Tokens, ""), append(v.Kinds, Unused)
		}
		if _, isByte := spelledByte(spelling); isByte && f.Model.ByteFallback {
			kind = Byte
		} else if spelling != "" && spelling == f.Model.Unknown {
			kind = Unknown
		}
		v.Tokens[id], v.Kinds[id] = spelling, kind
	}
	f.tokens.ForEach(func(spelling, id gjson.Result) bool {
		if id.Type != gjson.Number {
			err = fmt.Errorf("token %q has no id", spelling.Str)
			return false
		}
		set(id.Int(), spelling.Str, Normal)
		return true
	})
	for _, added := range f.Added {
		if added.Special {
			set(int64(added.ID), added.Content, Control)
		} else {
			set(int64(added.ID), added.Content, UserDefined)
		}
	}
	return v, err
}

// frame takes BOS and EOS from the tokens that the post-processor puts round a text.
func (f *tokenizerFile) frame(v *Vocab) {
	for _, st := range f.PostProcessor.steps() {
		if st.Type == "BertProcessing" && len(st.CLS) > 0 && len(st.Sep) > 0 {
			find := func(name []byte) int32 { return int32(slices.Index(v.Tokens, gjson.ParseBytes(name).Str)) }
			v.BOS, v.EOS, v.AddBOS, v.AddEOS = find(st.CLS[0]), find(st.Sep[0]), true, true
		}
		if len(st.Single) < 2 {
			continue
		}
		if name := st.Single[0].SpecialToken.ID; name != "" {
			v.BOS, v.AddBOS = int32(slices.Index(v.Tokens, name)), true
		}
		if name := st.Single[len(st.Single)-1].SpecialToken.ID; name != "" {
			v.EOS, v.AddEOS = int32(slices.Index(v.Tokens, name)), true
		}
	}
}

func (f *tokenizerFile) wordPieceScheme() (scheme, error) {
	w := &wordPiece{restMark: f.Model.WordPrefix, maxRunes: min(f.Model.MaxWordRunes, 10*bertMaxRunes)}
	for _, st := range f.Normalizer.steps() {
		if st.Type != "BertNormalizer" {
			return scheme{}, fmt.Errorf("unsupported normalizer %q: WordPiece needs BertNormalizer", st.Type)
		}
		w.clean, w.spaceIdeographs, w.lowercase = st.CleanText, st.HandleChinese, st.Lowercase
		w.stripAccents = *cmp.Or(st.StripAccents, &st.Lowercase)
	}
	if steps := f.PreTokenizer.steps(); len(steps) != 1 || steps[0].Type != "BertPreTokenizer" {
		return scheme{}, fmt.Errorf("unsupported pre-tokenizer %q: WordPiece needs BertPreTokenizer", f.PreTokenizer.Type)
	}
	return scheme{wordPiece: w}, nil
}

func (f *tokenizerFile) scheme() (scheme, error) {
	// Older files leave the type out.
	if f.Model.Type == "WordPiece" || f.Model.Type == "" && f.Model.MaxWordRunes > 0 {
		return f.wordPieceScheme()
	}
	if f.Model.Type != "BPE" && (f.Model.Type != "" || !f.merges.Exists()) {
		return scheme{}, fmt.Errorf("unsupported tokenizer model %q: weft reads BPE and WordPiece", f.Model.Type)
	}
	if f.Model.WordPrefix != "" || f.Model.WordSuffix != "" {
		return scheme{}, errors.New("BPE that marks where words end or continue is not supported")
	}
	return f.bpeScheme()
}

func (f *tokenizerFile) bpeScheme() (scheme, error) {
	s := scheme{wholeWords: f.Model.IgnoreMerges}
	for _, st := range f.Normalizer.steps() {
		if err := s.addNormalizer(st); err != nil {
			return s, err
		}
	}
	for _, st := range f.PreTokenizer.steps() {
		if err := s.addPreTokenizer(st); err != nil {
			return s, err
		}
	}
	marksSpaces := func(st *stage) bool { return st.Type == "Replace" || st.Type == "Metaspace" }
	if s.byteLevel == slices.ContainsFunc(append(f.Normalizer.steps(), f.PreTokenizer.steps()...), marksSpaces) {
		return s, errors.New("the tokenizer is neither byte-level BPE nor in SentencePiece's style, the two that weft reads")
	}
	return s, nil
}

var normalForms = map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}

func (s *scheme) addNormalizer(st *stage) error {
	form, isForm := normalForms[st.Type]
	switch {
	case isForm:
		s.forms = append(s.forms, form)
	case st.Type == "Prepend" && st.Prepend == spaceMark:
		s.prefix = prefixEach
	case st.Type == "Replace" && st.Pattern.String == " " && st.Content == spaceMark:
		// Done for every vocabulary that is not byte-level.
	default:
		return fmt.Errorf("unsupported normalizer %q: use a GGUF file of the model", st.Type)
	}
	return nil
}

func (s *scheme) addPreTokenizer(st *stage) error {
	unlessFalse := func(b *bool) bool { return b == nil || *b }
	switch {
	case st.Type == "ByteLevel":
		s.byteLevel = true
		if unlessFalse(st.AddPrefixSpace) {
			s.prefix = prefixEachIfMissing
		}
		if unlessFalse(st.UseRegex) {
			return s.splitBy(gpt2Pattern)
		}
	case st.Type == "Metaspace" && st.Replacement == spaceMark:
		if st.PrependScheme == "first" {
			s.prefix = prefixFirstIfMissing
		} else if st.PrependScheme != "never" && unlessFalse(st.AddPrefixSpace) {
			s.prefix = prefixEachIfMissing
		}
		if unlessFalse(st.Split) {
			return s.splitBy(markedWordPattern)
		}
	case st.Type == "Digits" && st.IndividualDigits:
		return s.splitBy(digitPattern)
	case st.Type == "Digits":
		return s.splitBy(digitPattern + "+")
	// Converted tiktoken patterns remove what they do not match, and match everything.
	case st.Type == "Split" && (st.Behavior == "Isolated" || st.Behavior == "Removed" && st.Invert):
		return s.splitBy(st.Pattern.Regex + regexp2.Escape(st.Pattern.String))
	default:
		return fmt.Errorf("unsupported pre-tokenizer %q: use a GGUF file of the model", st.Type)
	}
	return nil
}
