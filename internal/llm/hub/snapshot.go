package hub

import (
	"bytes"
	"io/fs"
	"os"
	"slices"
)

// snapshot is what another program fetched of a repository. It may be any part,
// so the absence of a file proves nothing.
type snapshot struct {
	repo repoCache
	listing
}

func (r repoCache) readSnapshot(commit string) snapshot {
	return snapshot{r, listing{Commit: commit, Files: filesIn(r.snapshot(commit, ""))}}
}

// filesIn lists the files under a folder, and those that its links lead to.
func filesIn(folder string) (files []File) {
	dir := os.DirFS(folder)
	_ = fs.WalkDir(dir, ".", func(name string, _ fs.DirEntry, _ error) error {
		if info, err := fs.Stat(dir, name); err == nil && info.Mode().IsRegular() {
			files = append(files, File{Name: name, Size: info.Size()})
		}
		return nil
	})
	return files
}

// hasNamed reports whether the snapshot has the very file or type that name asks for.
func (s snapshot) hasNamed(name modelName) bool {
	sets := ggufSets(s.Files, name.repo)
	return name.tag != "" && (len(named(sets, name.tag)) > 0 || s.hasType(name.repo, name.tag))
}

func (s snapshot) hasType(repo, tag string) bool {
	return slices.ContainsFunc(tagged(ggufSets(s.Files, repo), tag), func(set ggufSet) bool { return set.role == mainModel })
}

// suffices reports whether the snapshot shows by itself that m, which was chosen
// from its files, is what the whole repository would give.
func (s snapshot) suffices(m *Model, name modelName) bool {
	if !m.Files[0].isGGUF() {
		return s.isWhole() || s.describesFolder()
	}
	if name.tag == "" && hasFile(s.Files, "config.json") && slices.ContainsFunc(s.Files, isSafetensors) {
		return false
	}
	// isWhole proves nothing here: people fetch all of a repository but its other types.
	tag := name.tag
	if tag == "" {
		tag = defaultTags[0]
	}
	return s.hasType(name.repo, tag) || s.hasType(name.repo, dynamicPrefix+tag)
}

// isWhole looks for a file that every repository has and that no loader asks for.
func (s snapshot) isWhole() bool {
	return hasFile(s.Files, ".gitattributes") && hasFile(s.Files, "tokenizer_config.json")
}

// describesFolder reports whether the files whose lack would silently change
// the results are accounted for.
func (s snapshot) describesFolder() bool {
	if !s.knows("tokenizer_config.json") {
		return false
	}
	if hasFile(s.Files, "modules.json") {
		return true // an embedding model, whose loader demands the modules' files
	}
	config, _ := os.ReadFile(s.repo.snapshot(s.Commit, "tokenizer_config.json"))
	hasTemplate := bytes.Contains(config, []byte(`"chat_template"`)) || hasFile(s.Files, "chat_template.json")
	return s.knows("generation_config.json") && (hasTemplate || s.knows("chat_template.jinja"))
}

// knows reports whether a file was fetched, or huggingface_hub noted that the
// repository has none.
func (s snapshot) knows(name string) bool {
	_, err := os.Stat(s.repo.path(".no_exist", s.Commit, name))
	return err == nil || hasFile(s.Files, name)
}
