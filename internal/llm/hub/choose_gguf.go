package hub

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// defaultTags are the GGUF types to take when none is named, best for a first try first.
var defaultTags = []string{
	"Q4_K_M", "Q4_K", "Q4_K_L", "Q4_K_XL", "Q4_0", "Q4_K_S", "Q5_K_M", "Q5_K", "Q5_K_L", "Q5_K_XL", "Q5_K_S",
	"Q8_0", "Q6_K", "Q6_K_L", "Q6_K_XL", "Q8_K_XL", "Q5_0", "Q4_1", "Q5_1", "IQ4_XS", "IQ4_NL", "MXFP4", "MXFP4_MOE", "NVFP4",
	"Q3_K_L", "Q3_K_M", "Q3_K", "Q3_K_S", "Q3_K_XL", "IQ3_M", "IQ3_S", "IQ3_XS", "IQ3_XXS",
	"Q2_K", "Q2_K_L", "Q2_K_S", "Q2_K_XL", "TQ2_0", "Q2_0", "TQ1_0", "Q1_0", "F16", "FP16", "BF16", "F32", "FP32",
	"IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S", // these spoil a small model
}

// dynamicPrefix marks Unsloth's mixes, which people name without it.
const dynamicPrefix = "UD-"

var (
	shardPattern = regexp.MustCompile(`^(.*)-\d{1,9}-of-(\d{1,9})$`)
	// A type's pattern takes the last match, since a name may first tell what the
	// file was converted from, as m-BF16-Q8_0 does.
	quantizedPattern = regexp.MustCompile(`^(?:(.*)[-._/ ])?([IT]?Q\d(?:_[A-Z0-9]{1,3})*|(?:MX|NV)FP4(?:_MOE)?)(?:[-._/ ].*)?$`)
	floatPattern     = regexp.MustCompile(`^(?:(.*)[-._/ ])?(BF16|FP?16|FP?32)(?:[-._/ ].*)?$`)
)

// companionWords name the files that go with a model and are not it.
var companionWords = []string{"mtp", "draft", "eagle3", "dflash", "dspark", "lora", "adapter", "projector", "vocab", "vocoder"}

// A role is how far a file's name sets it apart from the repository's model.
type role int

const (
	mainModel role = iota
	// A variant has a companion's word inside its name or its folder's. It is the
	// model only in a repository that has no plainer one.
	variant
	companion
)

// ggufSet is one GGUF file, or all of its shards in order.
type ggufSet struct {
	stem   string // the name without shard numbers and extension
	shards int    // as the names tell; zero for a lone file
	files  []File
	role   role
}

// ggufSets returns the complete sets, the plainest name first.
func ggufSets(files []File, repo string) []ggufSet {
	var all []ggufSet
	for _, f := range files {
		if f.isGGUF() {
			s := ggufSet{stem: strings.TrimSuffix(f.Name, path.Ext(f.Name)), files: []File{f}}
			if m := shardPattern.FindStringSubmatch(s.stem); m != nil {
				s.stem = m[1]
				s.shards, _ = strconv.Atoi(m[2])
			}
			s.role = s.roleIn(repo)
			all = append(all, s)
		}
	}
	slices.SortFunc(all, func(a, b ggufSet) int {
		return cmp.Or(len(a.stem)-len(b.stem), strings.Compare(a.stem, b.stem), a.shards-b.shards, strings.Compare(a.files[0].Name, b.files[0].Name))
	})
	var sets []ggufSet
	for _, s := range all {
		if last := len(sets) - 1; last >= 0 && s.shards > 0 && sets[last].stem == s.stem && sets[last].shards == s.shards {
			sets[last].files = append(sets[last].files, s.files...)
		} else {
			sets = append(sets, s)
		}
	}
	return slices.DeleteFunc(sets, func(s ggufSet) bool { return len(s.files) < s.shards })
}

func words(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

func firstWord(name string) string { return append(words(path.Base(name)), "")[0] }

func isCompanionWord(word string) bool { return slices.Contains(companionWords, word) }

func (s ggufSet) roleIn(repo string) role {
	base := strings.ToLower(path.Base(s.stem))
	switch first := firstWord(base); {
	case strings.Contains(base, "mmproj"), first == "imatrix", strings.HasSuffix(base, ".imatrix"):
		return companion
	case strings.Contains(base, "imatrix") && matchType(quantizedPattern, base) == "": // with a type, it is a model made with one
		return companion
	case isCompanionWord(first) && first != firstWord(repo):
		return companion
	case slices.ContainsFunc(words(s.stem), isCompanionWord):
		return variant
	}
	return mainModel
}

// tag is the type in the set's name or else in its folder's, if there is one.
func (s ggufSet) tag() string {
	base, dir := path.Base(s.stem), path.Dir(s.stem)
	return cmp.Or(matchType(quantizedPattern, base), matchType(floatPattern, base), matchType(quantizedPattern, dir), matchType(floatPattern, dir))
}

func matchType(pattern *regexp.Regexp, name string) string {
	m := pattern.FindStringSubmatch(strings.ToUpper(name))
	if m == nil {
		return ""
	}
	if before := words(m[1]); len(before) > 0 && before[len(before)-1] == "ud" {
		return dynamicPrefix + m[2]
	}
	return m[2]
}

// models leaves out the sets that only go with the model.
func models(sets []ggufSet) []ggufSet {
	for _, wanted := range []role{mainModel, variant} {
		if found := filter(sets, func(s ggufSet) bool { return s.role == wanted }); len(found) > 0 {
			return found
		}
	}
	return nil
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// named returns the sets that have a file of this name, which may lack its folder.
func named(sets []ggufSet, name string) []ggufSet {
	for _, matches := range []func(File) bool{
		func(f File) bool { return f.Name == name },
		func(f File) bool { return strings.EqualFold(f.Name, name) },
		func(f File) bool { return strings.EqualFold(path.Base(f.Name), name) },
	} {
		if found := filter(sets, func(s ggufSet) bool { return slices.ContainsFunc(s.files, matches) }); len(found) > 0 {
			return found
		}
	}
	return nil
}

func tagged(sets []ggufSet, tag string) []ggufSet {
	return filter(sets, func(s ggufSet) bool { return strings.EqualFold(s.tag(), tag) })
}

func chooseGGUF(sets []ggufSet, name modelName) ([]File, error) {
	if found := named(sets, name.tag); len(found) == 1 {
		return found[0].files, nil
	} else if len(found) > 1 {
		return nil, ambiguous(found)
	}
	candidates, wanted := models(sets), []string{name.tag}
	if name.tag == "" {
		if wanted = defaultTags; len(candidates) == 1 {
			return candidates[0].files, nil
		}
	}
	for _, tag := range wanted {
		for _, spelling := range []string{tag, dynamicPrefix + tag} {
			if found := tagged(candidates, spelling); len(found) > 0 {
				return chooseAmong(found, name.repo)
			}
		}
	}
	switch {
	case len(candidates) == 0:
		return nil, fmt.Errorf("the repository has only files that go with a model, such as %s: name the model's own repository", sets[0].files[0].Name)
	case name.tag == "":
		return nil, fmt.Errorf("choose a file by adding :TAG to the name, one of %s", choices(sets))
	}
	return nil, fmt.Errorf("%w: the repository has no %s, only %s", ErrNotFound, name.tag, choices(sets))
}

// chooseAmong picks one of several sets of a type. That is the plainest if the
// others only add words to its name, or else one named as the repository is.
// Otherwise they may be different models.
func chooseAmong(sets []ggufSet, repo string) ([]File, error) {
	asRepo := filter(sets, func(s ggufSet) bool { return hasWords(repo+" "+s.tag(), path.Base(s.stem)) })
	for _, found := range [][]ggufSet{asRepo, sets} {
		if len(found) > 0 && !slices.ContainsFunc(found, func(s ggufSet) bool { return !hasWords(s.stem, found[0].stem) }) {
			return found[0].files, nil
		}
	}
	return nil, ambiguous(sets)
}

// hasWords reports whether name has every word of part.
func hasWords(name, part string) bool {
	all := words(name)
	return !slices.ContainsFunc(words(part), func(word string) bool { return !slices.Contains(all, word) })
}

func ambiguous(sets []ggufSet) error {
	var names []string
	for _, s := range sets {
		names = append(names, s.files[0].Name)
	}
	return fmt.Errorf("several files match: write owner/repo:FILE with one of %s", strings.Join(names, ", "))
}

// choices lists what may follow the colon to get a model.
func choices(sets []ggufSet) string {
	var tags []string
	for _, s := range sets {
		if s.role == mainModel && s.tag() != "" {
			tags = append(tags, s.tag())
		} else if s.role != companion {
			tags = append(tags, s.files[0].Name)
		}
	}
	slices.Sort(tags)
	return strings.Join(slices.Compact(tags), ", ")
}
