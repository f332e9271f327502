package source

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/internal/llm/hub"
	"github.com/weft/weft/internal/llm/library"
)

// parallelPreviews is how many types have their headers on the way at once.
const parallelPreviews = 4

// ReadHeaders calls read with the model, and downloads none of its weights. They may
// be holes, in files that last until read returns.
func (s Spec) ReadHeaders(ctx context.Context, read func(library.Model) error) error {
	local, found := FindLocal(ctx, s.Name)
	if !IsOnHub(s.Name) || found && local.Store != library.HubCache {
		return read(local)
	}
	client, err := s.client()
	if err != nil {
		return err
	}
	remote, err := client.Resolve(ctx, s.Name)
	if err != nil {
		return err
	}
	if err = s.readRemote(ctx, client, remote, read); found && errors.Is(err, hub.ErrNoNetwork) {
		return read(local) // it lacks only files that it can do without
	}
	return err
}

// readRemote prefers real files to a preview, since a plan may share their weights with a running server.
func (s Spec) readRemote(ctx context.Context, client *hub.Client, remote *hub.Model, read func(library.Model) error) error {
	s.addProjector(remote)
	if local, found := library.Find(ctx, remote.Name); found && (local.Store != library.HubCache || remote.MissingBytes() == 0) {
		return read(local)
	}
	return client.Preview(ctx, remote, func(path string) error { return read(library.Model{Path: path}) })
}

// Variant is one of the types in which a repository has its model.
type Variant struct {
	library.Model
	Default       bool // the repository's bare name stands for it
	DownloadBytes int64
}

// ReadVariants is ReadHeaders for each type that a bare hub name could mean, or for the
// one model that any other name does. Calls of read come in any order, and do not overlap.
func (s Spec) ReadVariants(ctx context.Context, read func(Variant)) error {
	local, found := FindLocal(ctx, s.Name)
	if !IsOnHub(s.Name) || found && local.Store != library.HubCache && strings.EqualFold(local.Name, s.Name) {
		read(Variant{Model: local})
		return ctx.Err()
	}
	client, err := s.client()
	if err != nil {
		return err
	}
	variants, byDefault, err := client.Variants(ctx, s.Name)
	if err != nil && found && ctx.Err() == nil {
		client.Notify(fmt.Sprintf("%v: going on with the copy on this machine", err))
		read(Variant{Model: local})
		return ctx.Err()
	} else if err != nil {
		return err
	}
	if len(variants) > parallelPreviews {
		client.Notify(fmt.Sprintf("reading the headers of %d types", len(variants)))
	}
	var reading sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPreviews)
	for _, remote := range variants {
		group.Go(func() error {
			return s.readRemote(ctx, client, remote, func(m library.Model) error {
				v := Variant{Model: m, Default: remote == byDefault}
				if v.Name, v.Size = remote.Name, remote.Bytes(); m.Store == "" {
					v.DownloadBytes = remote.MissingBytes()
				}
				reading.Lock()
				defer reading.Unlock()
				read(v)
				return ctx.Err()
			})
		})
	}
	return group.Wait()
}
