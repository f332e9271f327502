package hub

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// descriptionFiles go with safetensors weights, where the repository has them.
var descriptionFiles = []string{
	"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
	"special_tokens_map.json", "chat_template.jinja", "chat_template.json", "modules.json", "1_Pooling/config.json",
}

// defaultTags are the GGUF types that weft runs, best for a first try first.
var defaultTags = []string{
	"Q4_K_M", "Q4_0", "Q4_K_S", "Q5_K_M", "Q5_K_S", "Q8_0", "Q6_K", "Q5_0", "Q4_1", "Q5_1",
	"IQ4_XS", "IQ4_NL", "MXFP4", "MXFP4_MOE", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K", "F16", "FP16", "BF16", "F32",
}

var (
	shardPattern = regexp.MustCompile(`^(.*)-\d{1,9}-of-(\d{1,9})$`)
	tagPattern   = regexp.MustCompile(`^(?:.*?[-._/])??((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|BF16|FP?16|FP?32|MXFP4(?:_MOE)?))(?:[-.][^/]*)?$`)
)

// choose returns the files that make up the model. Weights come last, so that
// a snapshot that has them has the rest.
func choose(files []File, tag string) ([]File, error) {
	ggufs := slices.DeleteFunc(weightSets(files, ".gguf"), func(s weightSet) bool {
		name := strings.ToLower(path.Base(s.stem))
		return strings.Contains(name, "mmproj") || name == "imatrix" || strings.HasPrefix(name, "imatrix_") || strings.HasSuffix(name, ".imatrix")
	})
	if tag == "" {
		if folder, err := chooseFolder(files); err == nil || len(ggufs) == 0 {
			return folder, err
		}
	}
	if len(ggufs) == 0 {
		return nil, fmt.Errorf("%w: the repository has no GGUF files, so leave out :%s (--quantize shrinks a model as it loads)", ErrNotFound, tag)
	}
	return chooseGGUF(ggufs, tag)
}

func chooseFolder(files []File) ([]File, error) {
	sets := weightSets(files, ".safetensors")
	i := slices.IndexFunc(sets, func(s weightSet) bool { return s.stem == "model" || s.stem == "model.safetensors" })
	if i < 0 {
		return nil, errors.New("the repository has no complete safetensors or GGUF weights: look for a conversion of the model")
	}
	needed := []string{"config.json", "tokenizer.json"}
	if sets[i].shards > 0 {
		needed = append(needed, "model.safetensors.index.json")
	}
	for _, name := range needed {
		if !hasFile(files, name) {
			return nil, fmt.Errorf("the repository has no %s: look for a GGUF conversion of the model", name)
		}
	}
	chosen := slices.DeleteFunc(slices.Clone(files), func(f File) bool {
		return !slices.Contains(descriptionFiles, f.Name) && !slices.Contains(needed, f.Name)
	})
	return append(chosen, sets[i].files...), nil
}

func hasFile(files []File, name string) bool {
	return slices.ContainsFunc(files, func(f File) bool { return f.Name == name })
}

func chooseGGUF(sets []weightSet, tag string) ([]File, error) {
	wanted := []string{tag}
	if tag == "" {
		if wanted = defaultTags; len(sets) == 1 {
			return sets[0].files, nil
		}
	}
	for _, want := range wanted {
		for _, s := range sets {
			if strings.EqualFold(want, s.tag()) || strings.EqualFold(want, s.files[0].Name) {
				return s.files, nil
			}
		}
	}
	var tags []string
	for _, s := range sets {
		tags = append(tags, s.tag())
	}
	slices.Sort(tags)
	choices := strings.Join(slices.Compact(tags), ", ")
	if tag == "" {
		return nil, fmt.Errorf("choose a file by adding :TAG to the name, one of %s", choices)
	}
	return nil, fmt.Errorf("%w: the repository has no %s, only %s", ErrNotFound, tag, choices)
}

// weightSet is one file of weights, or all of its shards in order.
type weightSet struct {
	stem   string // the name without shard numbers and extension
	shards int    // as the names tell; zero for a lone file
	files  []File
}

// tag is the type in the set's name, or failing that the name.
func (s weightSet) tag() string {
	if m := tagPattern.FindStringSubmatch(strings.ToUpper(s.stem)); m != nil {
		return m[1]
	}
	return s.files[0].Name
}

// weightSets returns the complete sets, the plainest name first.
func weightSets(files []File, extension string) []weightSet {
	var all []weightSet
	for _, f := range files {
		if ext := path.Ext(f.Name); strings.EqualFold(ext, extension) {
			s := weightSet{stem: strings.TrimSuffix(f.Name, ext), files: []File{f}}
			if m := shardPattern.FindStringSubmatch(s.stem); m != nil {
				s.stem = m[1]
				s.shards, _ = strconv.Atoi(m[2])
			}
			all = append(all, s)
		}
	}
	slices.SortFunc(all, func(a, b weightSet) int {
		return cmp.Or(len(a.stem)-len(b.stem), strings.Compare(a.stem, b.stem), a.shards-b.shards, strings.Compare(a.files[0].Name, b.files[0].Name))
	})
	var sets []weightSet
	for _, s := range all {
		if last := len(sets) - 1; last >= 0 && s.shards > 0 && sets[last].stem == s.stem && sets[last].shards == s.shards {
			sets[last].files = append(sets[last].files, s.files...)
		} else {
			sets = append(sets, s)
		}
	}
	return slices.DeleteFunc(sets, func(s weightSet) bool { return len(s.files) < s.shards })
}
