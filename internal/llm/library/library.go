// Package library finds the models that are on this machine: those in the Hugging Face
// cache, and those that ollama or LM Studio fetched. It only reads, and makes no request.
package library

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/internal/llm/hub"
)

// Store is where a model lies.
type Store string

// The stores, in the order in which a name is looked up.
const (
	HubCache Store = "huggingface"
	Ollama   Store = "ollama"
	LMStudio Store = "lmstudio"
)

// Model is a model on this machine.
type Model struct {
	Name     string    `json:"name"`
	Store    Store     `json:"store"`
	Path     string    `json:"path"`
	Size     int64     `json:"size_bytes"`
	Modified time.Time `json:"modified_at"`
	// Projector and Adapter are the files that go with a model of ollama's, if it has them.
	Projector string `json:"projector,omitempty"`
	Adapter   string `json:"adapter,omitempty"`
	// Is reports whether a name stands for the model. It only compares.
	Is func(name string) bool `json:"-"`
}

func fromHub(s hub.Stored, store Store) Model {
	return Model{Name: s.Name, Store: store, Path: s.Path, Size: s.Size, Modified: s.Modified, Is: s.Is}
}

// List returns every model, in the order of the stores. Of two with one name, the name gets the first.
func List(ctx context.Context) (all []Model, err error) {
	client, err := hub.FromEnv()
	if err == nil {
		for _, s := range client.List(ctx) {
			all = append(all, fromHub(s, HubCache))
		}
	}
	return slices.Concat(all, ollamaModels(), lmStudioModels()), err
}

// Find returns the model that a name stands for.
func Find(ctx context.Context, name string) (Model, bool) {
	if client, err := hub.FromEnv(); err == nil {
		if s, found := client.Local(ctx, name); found {
			return fromHub(s, HubCache), true
		}
	}
	for _, m := range slices.Concat(ollamaModels(), lmStudioModels()) {
		if strings.EqualFold(m.Name, name) || m.Is(name) {
			return m, true
		}
	}
	return Model{}, false
}
