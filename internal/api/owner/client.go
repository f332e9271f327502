package owner

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// The routes that take only a server's token.
const (
	ModelsRoute = "/owner/v1/models"
	UnloadRoute = "/owner/v1/unload"
	RescanRoute = "/owner/v1/rescan"
)

// These bound a call to a server that is stuck or suspended.
const (
	listPatience = 10 * time.Second
	workPatience = time.Minute // to free a model's memory, or read new models' headers
)

// Model is a model that a server has loaded.
type Model struct {
	ID   string `json:"id"`
	Path string `json:"path"` // absolute
	// Altered is set if an adapter or --quantize makes its weights differ from those at Path.
	Altered     bool      `json:"altered"`
	Kind        string    `json:"kind"`
	ReadsImages bool      `json:"reads_images"`
	Context     int       `json:"context"`
	Bytes       int64     `json:"memory_bytes"`
	GPUShare    float64   `json:"gpu_share"` // of Bytes
	Workers     []string  `json:"workers"`
	Requests    int       `json:"requests"` // in progress
	Stopping    bool      `json:"stopping"`
	Expires     time.Time `json:"expires_at"`
}

// direct keeps the token from proxies and from the target of a redirect.
var direct = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Do sends a request to any route of the server, as its owner.
func (s Server) Do(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.URL+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+s.Token)
	return direct.Do(request)
}

// Loaded lists the models that the server has on its workers.
func (s Server) Loaded(ctx context.Context) ([]Model, error) {
	return call[[]Model](ctx, s, listPatience, http.MethodGet, ModelsRoute)
}

// Unload unloads a model once its requests have ended, whoever else wanted it kept.
func (s Server) Unload(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, s, workPatience, http.MethodPost, UnloadRoute+"?model="+url.QueryEscape(id))
	return err
}

// Rescan tells the server that a model was pulled or removed, and reports whether it now offers it.
func (s Server) Rescan(ctx context.Context, name string) (offered bool, err error) {
	return call[bool](ctx, s, workPatience, http.MethodPost, RescanRoute+"?model="+url.QueryEscape(name))
}

func call[T any](ctx context.Context, s Server, patience time.Duration, method, path string) (reply T, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	response, err := s.Do(ctx, method, path, nil)
	if err != nil {
		return reply, fmt.Errorf("the server at %s does not answer: %w", s.URL, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return reply, fmt.Errorf("the server at %s answers %s: restart it, if it is of another version", s.URL, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&reply)
	return reply, err
}
