package hub

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// modelName is a repository, and the type or file that is wanted from it, if any.
type modelName struct{ repo, tag string }

const (
	hostPattern = `(?:https://)?(?:huggingface\.co|hf\.co)/`
	repoPattern = `(\w[\w.-]{0,95}/\w[\w.-]{0,95})`
)

var (
	namePattern = regexp.MustCompile(`^(?:` + hostPattern + `)?` + repoPattern + `(?::([^:\\\pC]+))?$`)
	linkPattern = regexp.MustCompile(`^` + hostPattern + repoPattern + `/(?:blob|resolve)/main/([^:\\?\pC]+\.(?i:gguf))(?:\?download=true)?$`)
)

// IsName reports whether s has the form owner/repo, owner/repo:TAG or
// owner/repo:FILE, or is the web address of a GGUF file on the hub. Many a relative
// path has the first form too: look for a file of that name first.
func IsName(s string) bool {
	_, err := parseName(s)
	return err == nil
}

func parseName(s string) (modelName, error) {
	m := namePattern.FindStringSubmatch(s)
	if m == nil {
		if m = linkPattern.FindStringSubmatch(s); m != nil {
			if name, err := url.PathUnescape(m[2]); err == nil {
				m[2] = name
			}
		}
	}
	if m == nil || strings.Contains(m[1], "..") || strings.Contains(m[1], "--") || m[2] == "" && (File{Name: s}).isWeights() {
		return modelName{}, fmt.Errorf("%q is not a model's name: write owner/repo or owner/repo:Q4_K_M", s)
	}
	if m[2] == "latest" { // ollama's name for the default
		m[2] = ""
	}
	return modelName{m[1], m[2]}, nil
}
