package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/hub"
	"github.com/weft/weft/internal/llm/lora"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/split"
)

func quantizeType(s cli.Model) (graph.Type, error) {
	if s.Quantize == nil {
		return graph.F32, nil
	}
	return *s.Quantize, model.CheckQuantize(*s.Quantize)
}

// locate returns the path of a model that is given by path or by hub name. It
// downloads one only if its weights would fit c, which may be nil.
func locate(ctx context.Context, s cli.Source, quantize graph.Type, c *connection) (string, error) {
	name := cmp.Or(s.Model, cli.DefaultModel)
	if !isOnHub(name) {
		return name, nil
	}
	path, err := download(ctx, name, quantize, c)
	if errors.Is(err, hub.ErrNoNetwork) {
		return "", fmt.Errorf("%w\nPass a model on disk with --model FILE, or try weft with no download:\n"+
			"  coordinator graph run examples/two-workers.yaml --local 2", err)
	}
	return path, err
}

func openModel(ctx context.Context, s cli.Model, c *connection) (*model.Model, error) {
	quantize, err := quantizeType(s)
	if err != nil {
		return nil, err
	}
	path, err := locate(ctx, s.Source, quantize, c)
	if err != nil {
		return nil, err
	}
	m, err := model.Open(path, model.Options{Quantize: quantize})
	if err != nil || s.LoRA == "" {
		return m, err
	}
	if err := lora.Apply(m, s.LoRA); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// isOnHub keeps a mistyped file name from being asked of the hub.
func isOnHub(name string) bool {
	looksLikePath := strings.HasPrefix(name, ".") || strings.EqualFold(filepath.Ext(name), ".gguf")
	return !exists(name) && hub.IsName(name) && !looksLikePath
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func download(ctx context.Context, name string, quantize graph.Type, c *connection) (string, error) {
	client, err := hub.FromEnv()
	if err != nil {
		return "", err
	}
	remote, err := client.Resolve(ctx, name)
	if err != nil {
		return "", err
	}
	if c != nil && !remote.Cached() {
		if err := checkFit(ctx, c, name, remote.WeightBytes(quantize)); err != nil {
			return "", err
		}
	}
	progress := new(bars)
	if c != nil {
		progress = c.bars
	}
	defer progress.finish()
	return client.Download(ctx, remote, func(done, total int64) { progress.set("downloading "+name, done, total) })
}

func checkFit(ctx context.Context, c *connection, name string, weightBytes int64) error {
	workers, err := c.Workers(ctx)
	if err != nil {
		return err
	}
	short := &split.FitError{Need: weightBytes}
	for _, w := range workers {
		for _, d := range w.Devices {
			short.Devices = append(short.Devices, split.Device{Info: d.Info, Worker: w.Name})
		}
	}
	if short.Free() < weightBytes {
		return fmt.Errorf("%s does not fit, so it was not downloaded: %w: add a worker, or choose a smaller quantisation", name, short)
	}
	return nil
}
