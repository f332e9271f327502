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
	"github.com/weft/weft/internal/llm/lora"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/split"
)

func quantizeType(s cli.Model) (graph.Type, error) {
	if s.Quantize == nil {
		return graph.F32, nil
	}
	return *s.Quantize, models.CheckQuantize(*s.Quantize)
}

// An inspection opens a model whose weights may be holes, and returns the least memory
// that they would take.
type inspection func(path string) (weightBytes int64, err error)

// locate returns the path of a model that is given by path or by hub name. It
// downloads one only if inspect accepts it and it would fit c, which may be nil.
func (s modelFiles) locate(ctx context.Context, inspect inspection, c *connection) (string, error) {
	name := cmp.Or(s.Source.Model, cli.DefaultModel)
	if !isOnHub(name) {
		return name, nil
	}
	path, err := s.download(ctx, name, inspect, c)
	if !errors.Is(err, hub.ErrNoNetwork) {
		return path, err
	}
	advice := "In place of a name you can give a model on disk, as in --model FILE."
	if example := "examples/two-workers.yaml"; exists(example) { // so this is a clone
		advice += " To try weft with no download:\n  go run ./cmd/coordinator graph run " + example + " --local 2"
	}
	return "", fmt.Errorf("%w\n%s", err, advice)
}

// inspectModel applies the loader's own checks, so the two cannot disagree.
func inspectModel(path string, options models.Options) (weightBytes int64, err error) {
	m, err := models.Open(path, options)
	if err != nil {
		return 0, err
	}
	defer m.Close()
	if _, err := m.Tokenizer(); err != nil {
		return 0, err
	}
	return runner.LeastWeightBytes(m)
}

// modelFiles says how to open a model. Vision is nil if it is to read no images.
type modelFiles struct {
	cli.Model
	vision *cli.Vision
}

func openModel(ctx context.Context, s cli.Model, c *connection) (*models.Model, error) {
	return modelFiles{Model: s}.open(ctx, c)
}

func (s modelFiles) open(ctx context.Context, c *connection) (*models.Model, error) {
	quantize, err := quantizeType(s.Model)
	vision := cmp.Or(s.vision, &cli.Vision{})
	if err := cmp.Or(err, models.CheckImageTokens(vision.ImageTokens)); err != nil {
		return nil, err
	}
	options := models.Options{Quantize: quantize, Projector: vision.MMProj, ImageTokens: vision.ImageTokens}
	path, err := s.locate(ctx, func(path string) (int64, error) { return inspectModel(path, options) }, c)
	if err != nil {
		return nil, err
	}
	m, err := models.Open(path, options)
	if err != nil || s.LoRA == "" {
		return m, err
	}
	if err := lora.Apply(m, s.LoRA); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// isOnHub lets a file come before a repository of the same name.
func isOnHub(name string) bool {
	_, err := os.Stat(name)
	return err != nil && !errors.Is(err, fs.ErrPermission) && hub.IsName(name)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func (s modelFiles) download(ctx context.Context, name string, inspect inspection, c *connection) (string, error) {
	client, err := hub.FromEnv()
	if err != nil {
		return "", err
	}
	progress := new(bars)
	if c != nil {
		progress = c.bars
	}
	label := "downloading " + name
	defer progress.finish()
	defer progress.drop(label)
	client.Notify = progress.say
	remote, err := client.Resolve(ctx, name)
	if err != nil {
		return "", err
	}
	if s.vision != nil && s.vision.MMProj == "" {
		remote.AddProjector()
	}
	if remote.LacksWeights() {
		if err := client.Preview(ctx, remote, func(path string) error { return vet(ctx, remote, path, inspect, c) }); err != nil {
			return "", err
		}
	}
	return client.Download(ctx, remote, func(done, total int64) { progress.set(label, done, total) })
}

// vet refuses a model, from its preview at path, that cannot run or does not fit.
func vet(ctx context.Context, remote *hub.Model, path string, inspect inspection, c *connection) error {
	weightBytes, err := inspect(path)
	if err == nil && c != nil {
		err = checkFit(ctx, c, weightBytes)
	}
	if err == nil {
		return nil
	}
	if choices := remote.Choices(); choices != "" {
		err = fmt.Errorf("%w\nThe repository has %s, each chosen as owner/repo:TAG", err, choices)
	}
	return fmt.Errorf("%s was not downloaded: %w", remote.Name, err)
}

func checkFit(ctx context.Context, c *connection, weightBytes int64) error {
	workers, err := c.Workers(ctx)
	if err != nil {
		return err
	}
	short := &split.FitError{Need: weightBytes}
	for _, w := range workers {
		for _, d := range w.Devices {
			if c.unloads {
				d.FreeMemory = d.Memory
			}
			short.Devices = append(short.Devices, split.Device{Info: d.Info, Worker: w.Name})
		}
	}
	if short.Free() < weightBytes {
		return fmt.Errorf("the model does not fit: %w: %s, or %s", short, c.moreMemory, runner.SmallerWeights)
	}
	return nil
}
