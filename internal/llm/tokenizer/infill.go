package tokenizer

import "slices"

// Infill is the tokens with which a model fills in the middle of a text (FIM).
type Infill struct {
	Prefix, Suffix, Middle int32
	// Repository and Separator head a project and each of its files. These and Pad may be None.
	Repository, Separator, Pad int32
	// SuffixFirst is Mistral's order, in which the answer follows the prefix directly.
	SuffixFirst bool
}

// infillSpellings has each family's prefix, suffix and middle.
var infillSpellings = [][3]string{
	{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"}, // Qwen, CodeGemma
	{"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},       // StarCoder, Granite
	{"<fim-prefix>", "<fim-suffix>", "<fim-middle>"},       // SantaCoder
	{"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},       // DeepSeek
	{"▁<PRE>", "▁<SUF>", "▁<MID>"},                         // Code Llama
	{"<PRE>", "<SUF>", "<MID>"},
	{"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"}, // GLM
	{"<|prefix|>", "<|suffix|>", "<|middle|>"},                // Falcon
	{mistralPrefix, "[SUFFIX]", "[MIDDLE]"},
}

const mistralPrefix = "[PREFIX]"

// Infill reports whether the model can fill in a text, and with which tokens. Those that
// its files do not name are found by their usual spellings.
func (t *Tokenizer) Infill() (Infill, bool) {
	f := Infill{Prefix: None, Suffix: None, Middle: None, Repository: None, Separator: None, Pad: None}
	if t.vocab.Infill != nil {
		f = *t.vocab.Infill
	}
	find := func(id *int32, spellings ...string) {
		if t.vocab.outside(*id) {
			*id = None
		}
		for _, spelling := range spellings {
			if *id == None {
				*id = t.ids.find(spelling)
			}
		}
	}
	for _, family := range infillSpellings {
		find(&f.Prefix, family[0])
		find(&f.Suffix, family[1])
		find(&f.Middle, family[2])
	}
	find(&f.Repository, "<|repo_name|>", "<|fim_repo|>", "<repo_name>", "<reponame>", "<fim-repo>", "<REPO>")
	find(&f.Separator, "<|file_sep|>", "<file_sep>", "<|file_separator|>")
	find(&f.Pad, "<|fim_pad|>", "<fim_pad>", "<fim-pad>")
	f.SuffixFirst = t.Token(f.Prefix) == mistralPrefix
	return f, !slices.Contains([]int32{f.Prefix, f.Suffix, f.Middle}, None)
}

// infill also takes the three keys that older converters wrote.
func (k *ggufKeys) infill() *Infill {
	return &Infill{
		Prefix: k.id("fim_pre", k.id("prefix", None)), Suffix: k.id("fim_suf", k.id("suffix", None)), Middle: k.id("fim_mid", k.id("middle", None)),
		Repository: k.id("fim_rep", None), Separator: k.id("fim_sep", None), Pad: k.id("fim_pad", None),
	}
}
