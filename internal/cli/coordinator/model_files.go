package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/hub"
	"github.com/weft/weft/internal/llm/library"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/source"
)

func quantizeType(s cli.Model) (graph.Type, error) {
	if s.Quantize == nil {
		return graph.F32, nil
	}
	return *s.Quantize, models.CheckQuantize(*s.Quantize)
}

// modelFiles says how to open a model. Vision is nil if it is to read no images.
type modelFiles struct {
	cli.Model
	vision *cli.Vision
}

func openModel(ctx context.Context, s cli.Model, c *connection) (*models.Model, error) {
	return modelFiles{Model: s}.open(ctx, c)
}

func (s modelFiles) options() (models.Options, error) {
	quantize, err := quantizeType(s.Model)
	vision := cmp.Or(s.vision, &cli.Vision{})
	options := models.Options{Quantize: quantize, Projector: vision.MMProj, ImageTokens: vision.ImageTokens}
	return options, cmp.Or(err, models.CheckImageTokens(vision.ImageTokens))
}

// open downloads a model only if it would fit c, which may be nil.
func (s modelFiles) open(ctx context.Context, c *connection) (m *models.Model, err error) {
	spec, finish := s.spec(c)
	defer finish()
	if spec.Options, err = s.options(); err == nil {
		m, err = spec.Open(ctx)
	}
	return m, adviseOffline(err)
}

// openFound opens a model that is on this machine, in place of the one that s names.
func (s modelFiles) openFound(found library.Model) (*models.Model, error) {
	options, err := s.options()
	if err != nil {
		return nil, err
	}
	return source.Spec{Options: options, LoRA: s.LoRA, Images: s.vision != nil}.OpenFound(found)
}

// locate returns a model's path. It downloads one only if inspect accepts it and it would fit c, which may be nil.
func (s modelFiles) locate(ctx context.Context, inspect source.Inspection, c *connection) (string, error) {
	spec, finish := s.spec(c)
	defer finish()
	found, err := spec.Locate(ctx, inspect)
	return found.Path, adviseOffline(err)
}

// spec shows a download on bars, until finish is called.
func (s modelFiles) spec(c *connection) (spec source.Spec, finish func()) {
	spec = source.Spec{Name: cmp.Or(s.Source.Model, cli.DefaultModel), LoRA: s.LoRA, Images: s.vision != nil}
	progress, label := new(bars), "downloading "+spec.Name
	if c != nil {
		progress, spec.Room = c.bars, &source.Room{Cluster: c.Cluster, Unloads: c.unloads, MoreMemory: c.moreMemory}
	}
	spec.Notify, spec.Progress = progress.say, func(done, total int64) { progress.set(label, done, total) }
	return spec, func() {
		progress.drop(label)
		progress.finish()
	}
}

func adviseOffline(err error) error {
	if !errors.Is(err, hub.ErrNoNetwork) {
		return err
	}
	advice := "In place of a name you can give a model on disk, as in --model FILE."
	if example := "examples/two-workers.yaml"; exists(example) { // so this is a clone
		advice += " To try weft with no download:\n  go run ./cmd/coordinator graph run " + example + " --local 2"
	}
	return fmt.Errorf("%w\n%s", err, advice)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
