package tokenizer

import (
	"cmp"
	"slices"
	"strings"
)

// transformers builds the stages of some tokenizer classes anew, from the settings in
// tokenizer_config.json, and takes only their vocabulary from tokenizer.json.

// defaultClasses are by model_type, for the folders that name no class.
var defaultClasses = map[string]string{"bert": "Bert", "nomic_bert": "Bert", "xlm-roberta": "XLMRoberta", "gpt2": "GPT2", "roberta": "Roberta"}

// adjust changes the stages of tokenizer.json as the folder's tokenizer class does.
func (cfg *folderConfig) adjust(s *stages, a algorithm) {
	switch cmp.Or(strings.TrimSuffix(strings.TrimSuffix(cfg.Class, "Fast"), "Tokenizer"), defaultClasses[cfg.model.Type]) {
	case "Llama":
		// Other types of model name this class too, and transformers follows their files.
		if a == mergeByRank && s.markSpaces() && (cfg.model.Type == "llama" || cfg.model.Type == "") {
			*s = stages{preTokenizers: []stage{cfg.metaspace(cfg.Legacy, false)}}
		}
	case "XLMRoberta", "T5":
		if a == unigram {
			s.normalizers = slices.DeleteFunc(s.normalizers, func(st stage) bool { return st.Type != "Precompiled" })
			s.preTokenizers = []stage{{Type: "WhitespaceSplit"}, cfg.metaspace(true, true)}
		}
	case "Bert", "DistilBert", "Electra", "MPNet":
		edit(s.normalizers, "BertNormalizer", func(st *stage) {
			st.Lowercase, st.HandleChinese = *cmp.Or(cfg.Lowercase, &st.Lowercase), *cmp.Or(cfg.SpaceIdeographs, &st.HandleChinese)
			st.StripAccents = cmp.Or(cfg.StripAccents, st.StripAccents)
		})
	case "GPT2", "GPTNeoX", "Roberta", "Qwen2", "Qwen3_5":
		edit(s.preTokenizers, "ByteLevel", func(st *stage) { st.AddPrefixSpace = cmp.Or(cfg.AddPrefixSpace, st.AddPrefixSpace) })
	}
	// Some of Mistral's folders have Llama 3's pattern in the place of their own.
	if cfg.FixMistralRegex && len(s.preTokenizers) > 0 && s.preTokenizers[0].Pattern.Regex != "" {
		s.preTokenizers[0].Pattern.Regex = tekkenPattern
	}
}

// metaspace puts a space before every run of text, or only before the first, unless add_prefix_space is false.
func (cfg *folderConfig) metaspace(everyRun, split bool) stage {
	st := stage{Type: "Metaspace", Replacement: spaceMark, AddPrefixSpace: cfg.AddPrefixSpace, Split: &split}
	if !everyRun {
		st.PrependScheme = "first"
	}
	return st
}

func edit(list []stage, stageType string, change func(*stage)) {
	for i := range list {
		if list[i].Type == stageType {
			change(&list[i])
		}
	}
}
