package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/library"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/source"
)

// offer is a model's id in the API, and its path or hub name.
type offer struct {
	id, name string
	patterns []string // further names, with stars
}

// servedFiles says how to open any model but the first.
func servedFiles(s *cli.Serve, name string) modelFiles {
	settings := modelFiles{Model: cli.Model{Source: cli.Source{Model: name}, Loading: s.Loading}}
	if !s.NoImages {
		settings.vision = &cli.Vision{ImageTokens: s.ImageTokens}
	}
	return settings
}

// settingsOf says how to open the offer at an index.
func settingsOf(s *cli.Serve, offers []offer, index int) modelFiles {
	settings := servedFiles(s, offers[index].name)
	if index == 0 {
		if settings.LoRA = s.LoRA; settings.vision != nil {
			settings.vision.MMProj = s.MMProj
		}
	}
	return settings
}

// alters reports whether opening a model changes the weights that its file has.
func (s modelFiles) alters(found library.Model) bool {
	return s.LoRA != "" || s.Quantize != nil || found.Adapter != ""
}

// openLocal opens a model only if that takes no download.
func (s modelFiles) openLocal(ctx context.Context) (*models.Model, error) {
	local, found := source.FindLocal(ctx, s.Source.Model)
	if !found && source.IsOnHub(s.Source.Model) {
		return nil, api.ErrNotDownloaded
	}
	return s.openFound(local)
}

// checkFiles reads the headers of all that is on disk, so that a wrong path or
// setting stops the server at its start, and does not fail every request.
func checkFiles(ctx context.Context, s *cli.Serve, offers []offer, loading runner.Options) error {
	if s.LoRA != "" && !exists(s.LoRA) {
		return fmt.Errorf("--lora: %s: %w: give a GGUF adapter or a PEFT folder", s.LoRA, fs.ErrNotExist)
	}
	if s.DraftModel != "" && s.Draft > 0 {
		if err := checkModel(ctx, modelFiles{Model: cli.Model{Source: cli.Source{Model: s.DraftModel}}}, runner.Options{}); err != nil {
			return fmt.Errorf("--draft-model: %w", err)
		}
	}
	for i := range offers {
		if err := checkModel(ctx, settingsOf(s, offers, i), loading); err != nil {
			return err
		}
	}
	return nil
}

func checkModel(ctx context.Context, settings modelFiles, loading runner.Options) error {
	if source.IsOnHub(settings.Source.Model) {
		return nil
	}
	found, _ := source.FindLocal(ctx, settings.Source.Model)
	return settings.check(found, loading)
}

// check refuses a model that could load on no cluster.
func (s modelFiles) check(found library.Model, loading runner.Options) error {
	m, err := s.openFound(found)
	if err != nil {
		return err
	}
	r, err := runner.New(m, loading)
	if err == nil {
		r.Close()
	}
	return err
}

var ggufSuffix = regexp.MustCompile(`(?i)(-\d{5}-of-\d{5})?\.gguf$`)

func offersOf(s *cli.Serve) (offers []offer, err error) {
	texts := slices.Concat(s.Model, s.MoreModels)
	if len(texts) == 0 {
		texts = []string{cli.DefaultModel}
	}
	given := make([]offer, len(texts))
	for i, text := range texts {
		if given[i], err = offerOf(cmp.Or(text, cli.DefaultModel)); err != nil {
			return nil, err
		}
	}
	for _, o := range given {
		// A pattern may point to a model that is offered anyway, by its name or its id.
		meant := slices.IndexFunc(given, func(other offer) bool {
			return other.patterns == nil && (other.name == o.name || strings.EqualFold(other.id, o.name))
		})
		if o.patterns != nil && meant >= 0 {
			o.id, o.name = given[meant].id, given[meant].name
		}
		switch at := slices.IndexFunc(offers, func(other offer) bool { return strings.EqualFold(other.id, o.id) }); {
		case at < 0:
			offers = append(offers, o)
		case offers[at].name != o.name:
			return nil, fmt.Errorf("%s and %s would both be served as %s: name one, as in --model other=%[2]s", offers[at].name, o.name, o.id)
		default:
			offers[at].patterns = append(offers[at].patterns, o.patterns...)
		}
	}
	return offers, nil
}

func offerOf(text string) (offer, error) {
	o := offer{name: text}
	if id, name, named := strings.Cut(text, "="); named && !exists(text) {
		if o = (offer{id: id, name: name}); id == "" || name == "" {
			return o, fmt.Errorf("--model %q must be NAME or ID=NAME", text)
		}
		if strings.Contains(id, "*") {
			o.id, o.patterns = "", []string{id}
		}
	}
	if source.IsOnHub(o.name) {
		o.id = cmp.Or(o.id, o.name)
	} else {
		path, err := filepath.Abs(o.name)
		if err != nil {
			return o, err
		}
		o.id = cmp.Or(o.id, ggufSuffix.ReplaceAllString(filepath.Base(path), ""), filepath.Base(path))
	}
	o.id = strings.ToValidUTF8(o.id, "?") // a metric's label must be
	return o, nil
}
