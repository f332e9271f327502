package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft/weft/internal/gguf/tensorfile"
)

// maxFileBytes is several times the largest tokenizer.json in use.
const maxFileBytes = 256 << 20

// FromFolder reads a Hugging Face model's tokenizer.json, and the files beside
// it that name its special tokens and its chat template.
func FromFolder(dir string) (*Tokenizer, error) {
	path := filepath.Join(dir, "tokenizer.json")
	text, err := readText(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no tokenizer.json: fetch it from the model's repository, or use a GGUF file of the model", dir)
	} else if err != nil {
		return nil, err
	}
	cfg, err := readFolderConfig(dir)
	if err != nil {
		return nil, err
	}
	file, err := parseTokenizerFile(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not valid (%w): download it again", path, err)
	}
	t, err := file.tokenizer(cfg)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// folderConfig gathers what a folder's smaller files say about tokens.
type folderConfig struct {
	BOS      tokenName     `json:"bos_token"`
	EOS      tokenName     `json:"eos_token"`
	AddBOS   bool          `json:"add_bos_token"`
	AddEOS   bool          `json:"add_eos_token"`
	Template templateField `json:"chat_template"`

	bosIDs, eosIDs []int32
}

func readFolderConfig(dir string) (*folderConfig, error) {
	cfg := &folderConfig{}
	for _, name := range []string{"special_tokens_map.json", "chat_template.json", "tokenizer_config.json"} {
		if err := optional(tensorfile.ReadJSON(filepath.Join(dir, name), cfg)); err != nil {
			return nil, err
		}
	}
	for _, name := range []string{"config.json", "generation_config.json"} {
		var ids struct {
			BOS idList `json:"bos_token_id"`
			EOS idList `json:"eos_token_id"`
		}
		if err := optional(tensorfile.ReadJSON(filepath.Join(dir, name), &ids)); err != nil {
			return nil, err
		}
		cfg.bosIDs, cfg.eosIDs = append(cfg.bosIDs, ids.BOS...), append(cfg.eosIDs, ids.EOS...)
	}
	for name, template := range map[string]*string{
		"chat_template.jinja": &cfg.Template.chat, "additional_chat_templates/tool_use.jinja": &cfg.Template.tool,
	} {
		if source, err := readText(filepath.Join(dir, name)); err == nil {
			*template = source
		} else if optional(err) != nil {
			return nil, err
		}
	}
	return cfg, nil
}

// apply fills in v's special tokens. A name counts for more than a bare id,
// since config.json often keeps the ids of the model it was copied from.
func (cfg *folderConfig) apply(v *Vocab) {
	outside := func(id int32) bool { return id < 0 || int(id) >= len(v.Tokens) }
	choose := func(name tokenName, ids []int32) int32 {
		if id := slices.Index(v.Tokens, string(name)); name != "" && id >= 0 {
			return int32(id)
		}
		return append(slices.DeleteFunc(slices.Clone(ids), outside), None)[0]
	}
	if v.BOS == None {
		v.BOS = choose(cfg.BOS, cfg.bosIDs)
	}
	if v.EOS == None {
		v.EOS = choose(cfg.EOS, cfg.eosIDs)
	}
	v.Ends = slices.DeleteFunc(append(slices.Clone(cfg.eosIDs), choose(cfg.EOS, nil)), outside)
	v.AddBOS, v.AddEOS = v.AddBOS || cfg.AddBOS, v.AddEOS || cfg.AddEOS
	v.ChatTemplate, v.ToolTemplate = cfg.Template.chat, cfg.Template.tool
}

// tokenName is written as a string, or as an object with the string in "content".
type tokenName string

func (n *tokenName) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(n))
	}
	return json.Unmarshal(data, &struct{ Content *string }{(*string)(n)})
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

func optional(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func readText(path string) (string, error) {
	file, err := tensorfile.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if file.Size > maxFileBytes {
		return "", fmt.Errorf("%s has %d bytes, and the limit is %d", path, file.Size, maxFileBytes)
	}
	var text strings.Builder
	text.Grow(int(file.Size))
	_, err = io.CopyN(&text, file, file.Size)
	return strings.TrimPrefix(text.String(), "\ufeff"), err
}
