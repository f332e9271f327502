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
	"github.com/weft/weft/internal/llm/library"
	"github.com/weft/weft/internal/llm/lora"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/split"
)

// Spec says which model to open, and how.
type Spec struct {
	Name    string // a path, a hub name, or the name of a model that ollama or LM Studio has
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
	found, err := s.Locate(ctx, s.inspect)
	if err != nil {
		return nil, err
	}
	return s.OpenFound(found)
}

// OpenFound opens a model that is on this machine, with the files that go with it.
func (s Spec) OpenFound(found library.Model) (*models.Model, error) {
	if s.Images && s.Options.Projector == "" && found.Projector != "" && canUseProjector(found) {
		s.Options.Projector = found.Projector
	}
	m, err := models.Open(found.Path, s.Options)
	if err != nil {
		return nil, err
	}
	for _, adapter := range []string{found.Adapter, s.LoRA} {
		if adapter == "" {
			continue
		}
		if err := lora.Apply(m, adapter); err != nil {
			return nil, errors.Join(err, m.Close())
		}
	}
	return m, nil
}

// canUseProjector lets a model whose image encoder weft does not know still read text.
func canUseProjector(found library.Model) bool {
	m, err := models.Open(found.Path, models.Options{Projector: found.Projector})
	if err != nil {
		return false
	}
	defer m.Close()
	encoder, err := m.OpenEncoder()
	return err == nil && encoder.Close() == nil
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

func isFile(name string) bool {
	_, err := os.Stat(name)
	return err == nil || errors.Is(err, fs.ErrPermission)
}

// IsOnHub lets a file come before a repository of the same name.
func IsOnHub(name string) bool { return !isFile(name) && hub.IsName(name) }

// FindLocal returns the model that a name has on this machine. A file comes before all
// else. A name that has no model is given back as a path, so that opening it says what is wrong.
func FindLocal(ctx context.Context, name string) (m library.Model, found bool) {
	if isFile(name) {
		return library.Model{Name: name, Path: name}, true
	}
	if m, found = library.Find(ctx, name); !found {
		m.Name, m.Path = name, name
	}
	return m, found
}

// Locate returns the model's files. It downloads them only if inspect accepts them and they would fit.
func (s Spec) Locate(ctx context.Context, inspect Inspection) (library.Model, error) {
	if local, found := FindLocal(ctx, s.Name); !IsOnHub(s.Name) || found && local.Store != library.HubCache {
		return local, nil
	}
	client, err := s.client()
	if err != nil {
		return library.Model{}, err
	}
	remote, err := client.Resolve(ctx, s.Name)
	if err != nil {
		return library.Model{}, err
	}
	s.addProjector(remote)
	path, err := s.download(ctx, client, remote, inspect)
	return library.Model{Name: s.Name, Store: library.HubCache, Path: path}, err
}

// Pull brings the cache's copy of a hub model up to the latest commit, and returns the bytes that it lacked.
func (s Spec) Pull(ctx context.Context) (path string, downloaded int64, err error) {
	client, err := s.client()
	if err != nil {
		return "", 0, err
	}
	remote, err := client.Latest(ctx, s.Name)
	if err != nil {
		return "", 0, err
	}
	s.addProjector(remote)
	path, err = s.download(ctx, client, remote, s.inspect)
	return path, remote.MissingBytes(), err
}

func (s Spec) client() (*hub.Client, error) {
	client, err := hub.FromEnv()
	if err == nil && s.Notify != nil {
		client.Notify = s.Notify
	}
	return client, err
}

func (s Spec) addProjector(remote *hub.Model) {
	if s.Images && s.Options.Projector == "" {
		remote.AddProjector()
	}
}

func (s Spec) download(ctx context.Context, client *hub.Client, remote *hub.Model, inspect Inspection) (string, error) {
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
