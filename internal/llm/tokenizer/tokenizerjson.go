package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// tokenizerFile is the part of tokenizer.json that decides ids.
type tokenizerFile struct {
	Added         []addedTokenEntry `json:"added_tokens"`
	Normalizer    stage
	PreTokenizer  stage `json:"pre_tokenizer"`
	PostProcessor stage `json:"post_processor"`
	Model         struct {
		Type         string
		Dropout      float64
		Unknown      string `json:"unk_token"`
		UnknownID    *int32 `json:"unk_id"`
		FuseUnknown  bool   `json:"fuse_unk"`
		ByteFallback bool   `json:"byte_fallback"`
		IgnoreMerges bool   `json:"ignore_merges"`
		WordPrefix   string `json:"continuing_subword_prefix"`
		WordSuffix   string `json:"end_of_word_suffix"`
		MaxWordRunes int    `json:"max_input_chars_per_word"`
	}

	tokens, merges gjson.Result
}

func parseTokenizerJSON(text string, cfg *folderConfig) (*definition, error) {
	f, err := decodeTokenizerFile(text)
	if err != nil {
		return nil, fmt.Errorf("not valid (%w): download it again", err)
	}
	d := &definition{}
	if d.scheme, err = f.modelScheme(); err != nil {
		return nil, err
	}
	stages := stages{f.Normalizer.flatten(), f.PreTokenizer.flatten()}
	cfg.adjust(&stages, d.scheme.algorithm)
	if err := d.scheme.addStages(stages, f.hasNormalizedTokens(cfg)); err != nil {
		return nil, err
	}
	if err := f.readVocab(d); err != nil {
		return nil, err
	}
	return d, d.readFrames(f.PostProcessor.flatten())
}

// decodeTokenizerFile cuts the two long lists out for gjson, which reads them
// in place and several times faster than encoding/json does.
func decodeTokenizerFile(text string) (*tokenizerFile, error) {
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

// modelType tells the type by the other fields in older files, which leave it out.
func (f *tokenizerFile) modelType() string {
	switch {
	case f.Model.Type != "":
		return f.Model.Type
	case f.Model.MaxWordRunes > 0:
		return "WordPiece"
	case f.merges.Exists():
		return "BPE"
	case f.tokens.IsArray():
		return "Unigram"
	default:
		return ""
	}
}

func (f *tokenizerFile) modelScheme() (scheme, error) {
	m := &f.Model
	switch f.modelType() {
	case "WordPiece":
		marks := pieceMarks{rest: m.WordPrefix, maxRunes: min(m.MaxWordRunes, 10*bertMaxRunes)}
		return scheme{algorithm: wordPiece, pieceMarks: marks, leadingSpace: true}, nil
	case "Unigram":
		return scheme{algorithm: unigram, byteFallback: m.ByteFallback, fuseUnknown: true}, nil
	case "BPE":
		if m.WordPrefix != "" || m.WordSuffix != "" {
			return scheme{}, errors.New("BPE with continuing_subword_prefix or end_of_word_suffix is not supported")
		}
		if m.Dropout != 0 {
			return scheme{}, errors.New("the model's dropout would make the tokens random: set it to null")
		}
		return scheme{byteFallback: m.ByteFallback, fuseUnknown: m.FuseUnknown, wholeWords: m.IgnoreMerges}, nil
	default:
		return scheme{}, fmt.Errorf("unsupported tokenizer model %q: weft reads BPE, Unigram and WordPiece", m.Type)
	}
}

// hasNormalizedTokens reports whether any added token may be matched in the normalized text.
func (f *tokenizerFile) hasNormalizedTokens(cfg *folderConfig) bool {
	found := len(cfg.oldAdded) > 0
	for _, token := range append(cfg.addedTokens(), f.Added...) {
		found = found || token.Normalized && !token.Special
	}
	return found
}

func (f *tokenizerFile) readVocab(d *definition) (err error) {
	v := &d.vocab
	if v.Merges, err = f.mergeList(); err != nil {
		return err
	}
	if err := f.readTokens(v, d.scheme.algorithm == unigram); err != nil {
		return err
	}
	for _, token := range f.Added {
		if err := d.setAdded(token); err != nil {
			return err
		}
	}
	if d.unknown = *cmp.Or(f.Model.UnknownID, new(v.find(f.Model.Unknown))); v.outside(d.unknown) {
		d.unknown = None
	} else {
		v.Kinds[d.unknown] = Unknown
	}
	return nil
}

// readTokens reads an object of spellings and ids, or for Unigram a list of spellings and scores.
func (f *tokenizerFile) readTokens(v *Vocab, scored bool) (err error) {
	if scored {
		v.Scores = []float32{}
	}
	f.tokens.ForEach(func(spelling, number gjson.Result) bool {
		id := number.Int()
		if scored {
			id, spelling, number = int64(len(v.Tokens)), number.Get("0"), number.Get("1")
			v.Scores = append(v.Scores, float32(number.Num))
		}
		kind := Normal
		if _, isByte := spelledByte(spelling.Str); isByte && f.Model.ByteFallback {
			kind = Byte
		}
		if err = v.set(id, spelling.Str, kind); number.Type != gjson.Number {
			err = fmt.Errorf("token %q has no id or score", spelling.Str)
		}
		return err == nil
	})
	return err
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

// templatePiece is a text or a special token in a post-processor's template.
type templatePiece struct {
	Sequence, SpecialToken *struct {
		ID     string
		TypeID int32 `json:"type_id"`
	}
}

// readFrames takes from the post-processors the tokens that go round one text and round two.
func (d *definition) readFrames(processors []stage) (err error) {
	d.single, d.pair = bareText, bertPair(None, None, 1)
	for _, st := range processors {
		switch {
		case st.Type == "ByteLevel": // it changes only offsets
		case len(d.single) > 1:
			return errors.New("more than one post-processor adds tokens, which is not supported")
		case st.Type == "TemplateProcessing":
			if d.single, err = d.templateFrame(&st, st.Single); err == nil && len(st.Pair) > 0 {
				d.pair, err = d.templateFrame(&st, st.Pair)
			}
			if err != nil {
				return err
			}
		case st.Type == "BertProcessing" || st.Type == "RobertaProcessing":
			cls, sep := int32(gjson.GetBytes(st.CLS, "1").Int()), int32(gjson.GetBytes(st.Sep, "1").Int())
			if d.single, d.pair = frameOf(0, cls, firstText, sep), bertPair(cls, sep, 1); st.Type == "RobertaProcessing" {
				d.pair = robertaPair(cls, sep)
			}
		default:
			return unsupported("post-processor", st.Type)
		}
	}
	return nil
}

func (d *definition) templateFrame(st *stage, template []templatePiece) (f frame, err error) {
	hasText := false
	for _, piece := range template {
		switch text, token := piece.Sequence, piece.SpecialToken; {
		case text != nil && text.ID == "B":
			f = append(f, slot{secondText, text.TypeID})
		case text != nil:
			f, hasText = append(f, slot{firstText, text.TypeID}), true
		case token != nil:
			entry, ok := st.SpecialTokens[token.ID]
			if !ok {
				entry.IDs = []int32{d.vocab.find(token.ID)}
			}
			for _, id := range entry.IDs {
				if id < 0 {
					return nil, fmt.Errorf("the post-processor adds %q, which is not a token", token.ID)
				}
				f = append(f, slot{id, token.TypeID})
			}
		}
	}
	if !hasText {
		return nil, errors.New("the post-processor's template has no place for the text")
	}
	return f, nil
}
