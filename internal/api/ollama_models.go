package api

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/weft/weft/internal/api/ollama"
	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/split"
)

func (*server) ollamaVersion(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, ollama.Version{Version: ollama.Release})
}

// ollamaModel takes the zero facts for a model that cannot be read yet.
func (s *server) ollamaModel(id string, f facts) ollama.Model {
	if !strings.Contains(id, ":") {
		id += ":latest"
	}
	m := ollama.Model{Name: id, Model: id, ModifiedAt: s.started.UTC(), Size: f.weightBytes, Details: ollama.Details{Families: []string{}}}
	// Clients tell models apart by this. Hashing the weights would take minutes.
	m.Digest = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, id, f.architecture, f.weightBytes)))
	if f.architecture != "" {
		m.Details = ollama.Details{
			Format: "gguf", Family: f.architecture, Families: []string{f.architecture}, ContextLength: f.context, EmbeddingLength: f.width,
			ParameterSize: ollama.ParameterSize(f.parameters), QuantizationLevel: strings.ToUpper(f.weightType.String()),
		}
	}
	if f.folder {
		m.Details.Format = "safetensors"
	}
	return m
}

func (s *server) ollamaTags(w http.ResponseWriter, r *http.Request) error {
	list := ollama.Models{Models: []ollama.Model{}}
	for _, at := range s.offered() {
		f, _ := s.factsOf(r.Context(), at) // a request for the model will say what is wrong with it
		if f.kind != reranking {
			list.Models = append(list.Models, s.ollamaModel(s.model(at).ID, f))
		}
	}
	return writeJSON(w, http.StatusOK, list)
}

func (s *server) ollamaLoaded(w http.ResponseWriter, _ *http.Request) error {
	list := ollama.Models{Models: []ollama.Model{}}
	for _, status := range s.pool.Status() {
		if status.State != pool.Ready || status.Leases == 0 && status.Expires.Before(time.Now()) {
			continue
		}
		f := s.factsFrom(status.Instance)
		m := s.ollamaModel(status.Name, f)
		m.Size, m.Loaded = bytesOf(status.Instance), &ollama.Loaded{ExpiresAt: status.Expires.UTC(), ContextLength: f.context}
		m.SizeVRAM = int64(math.Round(float64(m.Size) * acceleratedShare(status.Instance.Program().Plan())))
		list.Models = append(list.Models, m)
	}
	return writeJSON(w, http.StatusOK, list)
}

// acceleratedShare is the part of a plan's memory that is on accelerators. Clients show size_vram as
// a share of size, which counts mirrors and copies too.
func acceleratedShare(plan *split.Plan) float64 {
	var accelerated, all int64
	for _, part := range plan.Parts {
		if all += part.Bytes(); part.Device.Kind != "cpu" {
			accelerated += part.Bytes()
		}
	}
	return float64(accelerated) / float64(max(all, 1))
}

// ollamaShow never downloads, since editors ask it of every model as they start.
func (s *server) ollamaShow(w http.ResponseWriter, r *http.Request) error {
	name, err := read(s.room, w, r, ollama.ParseShow)
	if err != nil {
		return err
	}
	at, err := s.find(r.Context(), name, generation)
	if err != nil {
		return err
	}
	id := s.model(at).ID
	f, err := s.factsOf(r.Context(), at)
	if err != nil && !errors.Is(err, ErrNotDownloaded) {
		return unavailable(id, err)
	}
	show := ollama.Show{
		Details: s.ollamaModel(id, f).Details, ModifiedAt: s.started.UTC(), Capabilities: []string{},
		Info: ollama.Info{Architecture: f.architecture, Name: id, Parameters: f.parameters, Context: int64(f.context), Width: f.width, Layers: f.layers},
	}
	if f.context > 0 {
		show.Parameters = fmt.Sprintf("num_ctx %d", f.context)
	}
	switch f.kind {
	case kind{}:
		show.Capabilities = []string{"completion", "tools"}
	case embedding:
		show.Capabilities = []string{"embedding"}
	case generation:
		if err := s.showAbilities(r, at, &show); err != nil {
			return err
		}
	}
	return writeJSON(w, http.StatusOK, show)
}

func (s *server) showAbilities(r *http.Request, at int, show *ollama.Show) error {
	m, err := s.textOf(r.Context(), at)
	if err != nil {
		return err
	}
	if show.Capabilities, err = m.Capabilities(r.Context()); err != nil {
		return err
	}
	_, fills := m.Tokenizer.Infill()
	if show.Template = m.Tokenizer.ChatTemplate(); fills {
		show.Template += "{# .Suffix #}" // Continue sends a suffix only if it finds this word
	}
	return nil
}
