// Package source turns a model's name into its open files, and downloads them if it must.
// The commands and the Go package share it.
package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/llm/hub"
	"github.com/weft/weft/internal/llm/lora"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/split"
)

// Spec says which model to open, and how.
type Spec struct {
	Name    string // a path or a hub name
	Options models.Options
	LoRA    string // an adapter to merge, if any
	Images  bool   // a download includes the image encoder

	// Room, if set, is where the model must fit to be worth a download.
	Room *Room
	// Notify and Progress, if set, hear how a download goes.
	Notify   func(message string)
	Progress func(done, total int64)
}

// Room is the memory of a cluster.
type Room struct {
	Cluster *cluster.Cluster
	// Unloads is set if models that hold memory now will make room for another.
	Unloads bool
	// MoreMemory is the advice on how to get more.
	MoreMemory string
}

// An Inspection opens a model whose weights may be holes, and returns the least memory
// that they would take.
type Inspection func(path string) (weightBytes int64, err error)

// Open opens the model's files.
func (s Spec) Open(ctx context.Context) (*models.Model, error) {
	path, err := s.Locate(ctx, s.inspect)
	if err != nil {
		return nil, err
	}
	m, err := models.Open(path, s.Options)
	if err != nil || s.LoRA == "" {
		return m, err
	}
	if err := lora.Apply(m, s.LoRA); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// inspect applies the loader's own checks, so the two cannot disagree.
func (s Spec) inspect(path string) (weightBytes int64, err error) {
	m, err := models.Open(path, s.Options)
	if err != nil {
		return 0, err
	}
	defer m.Close()
	if _, err := m.Tokenizer(); err != nil {
		return 0, err
	}
	return runner.LeastWeightBytes(m)
}

// IsOnHub lets a file come before a repository of the same name.
func IsOnHub(name string) bool {
	_, err := os.Stat(name)
	return err != nil && !errors.Is(err, fs.ErrPermission) && hub.IsName(name)
}

// Locate returns the model's path. It downloads one only if inspect accepts it and it would fit.
func (s Spec) Locate(ctx context.Context, inspect Inspection) (string, error) {
	if !IsOnHub(s.Name) {
		return s.Name, nil
	}
	client, err := hub.FromEnv()
	if err != nil {
		return "", err
	}
	if s.Notify != nil {
		client.Notify = s.Notify
	}
	remote, err := client.Resolve(ctx, s.Name)
	if err != nil {
		return "", err
	}
	if s.Images && s.Options.Projector == "" {
		remote.AddProjector()
	}
	if remote.LacksWeights() {
		if err := client.Preview(ctx, remote, func(path string) error { return s.vet(ctx, remote, path, inspect) }); err != nil {
			return "", err
		}
	}
	return client.Download(ctx, remote, func(done, total int64) {
		if s.Progress != nil {
			s.Progress(done, total)
		}
	})
}

// vet refuses a model, from its preview at path, that cannot run or does not fit.
func (s Spec) vet(ctx context.Context, remote *hub.Model, path string, inspect Inspection) error {
	weightBytes, err := inspect(path)
	if err == nil && s.Room != nil {
		err = s.Room.check(ctx, weightBytes)
	}
	if err == nil {
		return nil
	}
	if choices := remote.Choices(); choices != "" {
		err = fmt.Errorf("%w\nThe repository has %s, each chosen as owner/repo:TAG", err, choices)
	}
	return fmt.Errorf("%s was not downloaded: %w", remote.Name, err)
}

func (r *Room) check(ctx context.Context, weightBytes int64) error {
	workers, err := r.Cluster.Workers(ctx)
	if err != nil {
		return err
	}
	short := &split.FitError{Need: weightBytes}
	for _, w := range workers {
		for _, d := range w.Devices {
			if r.Unloads {
				d.FreeMemory = d.Memory
			}
			short.Devices = append(short.Devices, split.Device{Info: d.Info, Worker: w.Name})
		}
	}
	if short.Free() < weightBytes {
		return fmt.Errorf("the model does not fit: %w: %s, or %s", short, cmp.Or(r.MoreMemory, "add a worker"), runner.SmallerWeights)
	}
	return nil
}
