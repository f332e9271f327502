package runner

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/picture"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/user"
)

// Prepare turns a chat into a prompt. A fault in the chat is a *prompt.RequestError.
func (r *Runner) Prepare(ctx context.Context, request prompt.Request) (Prompt, error) {
	images, err := r.openImages(user.From(ctx), &request)
	if err != nil {
		return Prompt{}, err
	}
	prepared, err := r.Template.Prepare(ctx, request)
	if err != nil {
		return Prompt{}, err
	}
	p, err := r.withImages(ctx, prepared, images)
	p.Chat = prepared
	return p, err
}

// promptImage is one of a request's images.
type promptImage struct {
	number int // from 1
	file   *picture.File
	hash   cache.Hash // of the file and its sender, so that no cache serves another user
	layout models.Layout
	// canvas is kept from one tile's run to the next.
	canvas atomic.Pointer[picture.RGB]
}

func (m *promptImage) tileHash(tile int) cache.Hash {
	return sha256.Sum256(fmt.Append(slices.Clone(m.hash[:]), tile))
}

func refuseImages(format string, args ...any) error {
	return &prompt.RequestError{Field: "messages", Err: fmt.Errorf(format, args...)}
}

// openImages reads the headers of a request's images, and sets its format for them.
func (r *Runner) openImages(sender user.ID, request *prompt.Request) (images []*promptImage, err error) {
	var files []prompt.Image
	for _, m := range request.Messages {
		files = append(files, m.Images...)
	}
	switch {
	case len(files) == 0:
		return nil, nil
	case r.NoImages != nil:
		return nil, refuseImages("the model cannot read images: %w", r.NoImages)
	case len(files) > prompt.MaxImages:
		return nil, refuseImages("the chat has %d images, and the limit is %d: leave some out", len(files), prompt.MaxImages)
	}
	request.Images.Marker = r.encoder.Marker
	if id, ok := r.Tokenizer.Lookup(r.encoder.Token); ok && int(id) < r.Network.Vocab {
		request.Images.Token = id
	}
	rows := 0
	for i, f := range files {
		m := &promptImage{number: i + 1, hash: sender.Hash(f.File)}
		if m.file, err = picture.Open(f.File); err != nil {
			return nil, refuseImages("image %d: %w", m.number, err)
		}
		m.layout = r.encoder.Layout(m.file.Size)
		var pieces []prompt.ImagePiece
		for _, tile := range m.layout.Tiles {
			pieces, rows = append(pieces, prompt.ImagePiece{Text: tile.Before, Rows: tile.Grid.X * tile.Grid.Y}), rows+tile.Grid.X*tile.Grid.Y
		}
		images, request.Images.Layouts = append(images, m), append(request.Images.Layouts, append(pieces, prompt.ImagePiece{Text: m.layout.After}))
	}
	if request.Context > 0 && rows >= request.Context {
		return nil, refuseImages("%w of %d tokens, since its images take %d: send fewer", prompt.ErrTooLong, request.Context, rows)
	}
	return images, nil
}

// withImages decodes each image that is new, so that a damaged file is refused before an answer begins.
func (r *Runner) withImages(ctx context.Context, prepared *prompt.Prompt, images []*promptImage) (Prompt, error) {
	p := Prompt{Tokens: prepared.Tokens}
	for _, m := range images {
		if _, known := r.encoder.readable.get(m.hash); !known {
			if err := m.decode(ctx, func(*picture.RGB) {}); err != nil {
				return p, err
			}
			r.encoder.readable.add(m.hash, struct{}{}, 1)
		}
	}
	for _, span := range prepared.Images {
		m := images[span.Image]
		p.images = append(p.images, schedule.Image{
			Start: span.Start, Grid: m.layout.Tiles[span.Piece].Grid, Hash: m.tileHash(span.Piece),
			Encode: func(ctx context.Context) ([]graph.Data, error) { return r.encoder.encode(ctx, m, span.Piece) },
		})
	}
	return p, nil
}

// decoding admits one image at a time, since a small file may decode to hundreds of megabytes.
var decoding = make(turnstile, 1)

func (m *promptImage) decode(ctx context.Context, use func(*picture.RGB)) error {
	if err := decoding.enter(ctx); err != nil {
		return err
	}
	defer decoding.leave()
	whole, err := m.file.Decode()
	if err != nil {
		return refuseImages("image %d: %w", m.number, err)
	}
	use(whole)
	return nil
}

// turnstile is a lock whose waiters can give up.
type turnstile chan struct{}

func (t turnstile) enter(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t turnstile) leave() { <-t }

var errImagesOff = errors.New("images are turned off: start the server without --no-images")
