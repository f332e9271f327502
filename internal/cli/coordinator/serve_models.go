package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/hub"
	"github.com/weft/weft/internal/llm/model"
)

// offer is a model's id in the API, and its path or hub name.
type offer struct{ id, name string }

var ggufSuffix = regexp.MustCompile(`(?i)(-\d{5}-of-\d{5})?\.gguf$`)

func offersOf(s *cli.Serve) (offers []offer, err error) {
	texts := slices.Concat(s.Model, s.MoreModels)
	if len(texts) == 0 {
		texts = []string{cli.DefaultModel}
	}
	for _, text := range texts {
		o, err := offerOf(cmp.Or(text, cli.DefaultModel))
		if err != nil {
			return nil, err
		}
		at := slices.IndexFunc(offers, func(other offer) bool { return strings.EqualFold(other.id, o.id) })
		if at < 0 {
			offers = append(offers, o)
		} else if offers[at].name != o.name {
			return nil, fmt.Errorf("%s and %s would both be served as %s: name one, as in --model other=%[2]s", offers[at].name, o.name, o.id)
		}
	}
	return offers, nil
}

// offerOf reads a local model's headers, so that a wrong path stops the server at its start.
func offerOf(text string) (offer, error) {
	o := offer{name: text}
	if id, name, named := strings.Cut(text, "="); named && !exists(text) {
		if o = (offer{id, name}); id == "" || name == "" {
			return o, fmt.Errorf("--model %q must be NAME or ID=NAME", text)
		}
	}
	if !exists(o.name) && hub.IsName(o.name) && !looksLikePath(o.name) {
		o.id = cmp.Or(o.id, o.name)
	} else {
		m, err := model.Open(o.name, model.Options{})
		if err != nil {
			return o, err
		}
		defer m.Close()
		path, err := filepath.Abs(o.name)
		if err != nil {
			return o, err
		}
		o.id = cmp.Or(o.id, ggufSuffix.ReplaceAllString(filepath.Base(path), ""), filepath.Base(path))
	}
	o.id = strings.ToValidUTF8(o.id, "?") // a metric's label must be
	return o, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
