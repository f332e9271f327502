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

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/runner"
)

// offer is a model's id in the API, and its path or hub name.
type offer struct{ id, name string }

// settingsOf says how to open the offer at an index.
func settingsOf(s *cli.Serve, offers []offer, index int) modelFiles {
	settings := modelFiles{cli.Model{Source: cli.Source{Model: offers[index].name}, Loading: s.Loading}, &cli.Vision{ImageTokens: s.ImageTokens}}
	if index == 0 {
		settings.LoRA, settings.vision.MMProj = s.LoRA, s.MMProj
	}
	if s.NoImages {
		settings.vision = nil
	}
	return settings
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
	if isOnHub(settings.Source.Model) {
		return nil
	}
	m, err := settings.open(ctx, nil)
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

func offerOf(text string) (offer, error) {
	o := offer{name: text}
	if id, name, named := strings.Cut(text, "="); named && !exists(text) {
		if o = (offer{id, name}); id == "" || name == "" {
			return o, fmt.Errorf("--model %q must be NAME or ID=NAME", text)
		}
	}
	if isOnHub(o.name) {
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
