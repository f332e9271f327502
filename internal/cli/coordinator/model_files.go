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

// open downloads a model only if it would fit c, which may be nil.
func (s modelFiles) open(ctx context.Context, c *connection) (*models.Model, error) {
	quantize, err := quantizeType(s.Model)
	vision := cmp.Or(s.vision, &cli.Vision{})
	if err := cmp.Or(err, models.CheckImageTokens(vision.ImageTokens)); err != nil {
		return nil, err
	}
	spec, finish := s.spec(c)
	defer finish()
	spec.Options = models.Options{Quantize: quantize, Projector: vision.MMProj, ImageTokens: vision.ImageTokens}
	m, err := spec.Open(ctx)
	return m, adviseOffline(err)
}

// locate returns a model's path. It downloads one only if inspect accepts it and it would fit c, which may be nil.
func (s modelFiles) locate(ctx context.Context, inspect source.Inspection, c *connection) (string, error) {
	spec, finish := s.spec(c)
	defer finish()
	path, err := spec.Locate(ctx, inspect)
	return path, adviseOffline(err)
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

func isOnHub(name string) bool { return source.IsOnHub(name) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
