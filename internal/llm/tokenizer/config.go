package tokenizer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/format/tensorfile"
)

// folderConfig gathers what a folder's smaller files say about tokens. It has no
// add_bos_token or add_eos_token: transformers drops both and follows tokenizer.json.
type folderConfig struct {
	Class    string                    `json:"tokenizer_class"`
	AutoMap  json.RawMessage           `json:"auto_map"`
	Added    map[int64]addedTokenEntry `json:"added_tokens_decoder"`
	Template templateField             `json:"chat_template"`

	AddPrefixSpace  *bool `json:"add_prefix_space"`
	Legacy          bool  `json:"legacy"`
	Lowercase       *bool `json:"do_lower_case"`
	StripAccents    *bool `json:"strip_accents"`
	SpaceIdeographs *bool `json:"tokenize_chinese_chars"`
	FixMistralRegex bool  `json:"fix_mistral_regex"`
	SplitSpecial    bool  `json:"split_special_tokens"`

	named             []namedToken
	oldAdded          map[string]int64 // added_tokens.json
	model, generation modelConfig
}

// addedTokenEntry is an added token as the JSON files write it.
type addedTokenEntry struct {
	ID      int64
	Content string
	Special bool
	matchRules
}

// namedToken is a special token under a key such as "bos_token" or "additional_special_tokens".
type namedToken struct {
	key string
	addedTokenEntry
}

// modelConfig is what config.json and generation_config.json say about tokens.
type modelConfig struct {
	Type string       `json:"model_type"`
	BOS  idList       `json:"bos_token_id"`
	EOS  idList       `json:"eos_token_id"`
	Text *modelConfig `json:"text_config"`
}

func readFolderConfig(dir string) (*folderConfig, error) {
	cfg := &folderConfig{}
	var settings, specials json.RawMessage
	path := func(name string) string { return filepath.Join(dir, name) }
	err := cmp.Or(
		optional(tensorfile.ReadJSON(path("chat_template.json"), cfg)),
		optional(tensorfile.ReadJSON(path("tokenizer_config.json"), cfg)),
		optional(tensorfile.ReadJSON(path("tokenizer_config.json"), &settings)),
		optional(tensorfile.ReadJSON(path("special_tokens_map.json"), &specials)),
		optional(tensorfile.ReadJSON(path("added_tokens.json"), &cfg.oldAdded)),
		optional(tensorfile.ReadJSON(path("config.json"), &cfg.model)),
		optional(tensorfile.ReadJSON(path("generation_config.json"), &cfg.generation)),
		readTemplate(path("chat_template.jinja"), &cfg.Template.chat),
		readTemplate(path("additional_chat_templates/tool_use.jinja"), &cfg.Template.tool),
	)
	if err != nil {
		return nil, err
	}
	if cfg.SplitSpecial {
		return nil, fmt.Errorf("%s sets split_special_tokens, which would make a chat template's own tokens plain text: set it to false",
			path("tokenizer_config.json"))
	}
	// As in transformers, added_tokens_decoder supersedes the two older files.
	if cfg.Added != nil {
		cfg.oldAdded, cfg.named = nil, namedTokens(specials, settings)
	} else {
		cfg.named = namedTokens(settings, specials)
	}
	return cfg, nil
}

func readTemplate(path string, template *string) error {
	source, err := readText(path)
	if err == nil {
		*template = source
	}
	return optional(err)
}

// standardNames are in the order in which transformers gives new tokens their ids.
var standardNames = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

// namedTokens lists the special tokens that files name. A later file's key replaces an earlier one's.
func namedTokens(files ...json.RawMessage) (named []namedToken) {
	keys, values := slices.Clone(standardNames), map[string]gjson.Result{}
	for _, file := range files {
		gjson.ParseBytes(file).ForEach(func(key, value gjson.Result) bool {
			if _, seen := values[key.Str]; !seen && strings.HasSuffix(key.Str, "_token") && !slices.Contains(standardNames, key.Str) {
				keys = append(keys, key.Str)
			}
			values[key.Str] = value
			return true
		})
	}
	add := func(key string, value gjson.Result) {
		token := namedToken{key, addedTokenEntry{Content: cmp.Or(value.Str, value.Get("content").Str), Special: true}}
		token.StripLeft, token.StripRight, token.SingleWord = value.Get("lstrip").Bool(), value.Get("rstrip").Bool(), value.Get("single_word").Bool()
		if token.Content != "" {
			named = append(named, token)
		}
	}
	for _, key := range keys {
		add(key, values[key])
	}
	for _, key := range []string{"extra_special_tokens", "additional_special_tokens"} {
		values[key].ForEach(func(_, value gjson.Result) bool {
			add(key, value)
			return true
		})
	}
	return named
}

func (cfg *folderConfig) spellingOf(key string) string {
	for _, token := range cfg.named {
		if token.key == key {
			return token.Content
		}
	}
	return ""
}

// addedTokens lists the tokens of added_tokens_decoder, by id.
func (cfg *folderConfig) addedTokens() (tokens []addedTokenEntry) {
	for _, id := range slices.Sorted(maps.Keys(cfg.Added)) {
		token := cfg.Added[id]
		token.ID = id
		tokens = append(tokens, token)
	}
	return tokens
}

// idList is written as a list of numbers, or as one.
type idList []int32

func (l *idList) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	return json.Unmarshal(data, (*[]int32)(l))
}

// templateField is written as a string, or as a list of named templates.
type templateField struct{ chat, tool string }

func (f *templateField) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, &f.chat)
	}
	var named []struct{ Name, Template string }
	err := json.Unmarshal(data, &named)
	for _, n := range named {
		switch n.Name {
		case "default":
			f.chat = n.Template
		case "tool_use":
			f.tool = n.Template
		}
	}
	return err
}
