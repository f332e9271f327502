package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/picture"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/split"
)

const (
	// keptRowBytes is the latest outputs of an encoder that this process keeps, for prompts
	// that have a known image after other text, and for replays.
	keptRowBytes = 256 << 20
	keptHashes   = 4096
)

// encoder is a model's image encoder, and what it has encoded.
type encoder struct {
	*models.Encoder
	program  schedule.Program
	running  turnstile
	outputs  *lru[[]graph.Data] // by a tile's hash
	readable *lru[struct{}]     // by a file's hash
}

// openEncoder sets r.encoder or else r.NoImages. Only a file that the user named may stop the text model.
func (r *Runner) openEncoder() error {
	if r.NoImages = errImagesOff; !r.opts.Images {
		return nil
	}
	if r.Model.Config.Embeds() {
		r.NoImages = fmt.Errorf("%w for embeddings: choose a vision model that chats", models.ErrNoEncoder)
		return nil
	}
	e, err := r.Model.OpenEncoder()
	if r.NoImages = err; err == nil {
		r.encoder = &encoder{Encoder: e, running: make(turnstile, 1), outputs: newLRU[[]graph.Data](keptRowBytes), readable: newLRU[struct{}](keptHashes)}
		r.opts.Limits.Images = e.Images
		r.closers = append(r.closers, func() { _ = e.Close() }) // it was only read
	} else if r.Model.NamesProjector() {
		return fmt.Errorf("--mmproj: %w", err)
	} else if !errors.Is(err, models.ErrNoEncoder) {
		r.goWithoutImages(err)
	}
	return nil
}

func (r *Runner) readsImages() bool { return r.NoImages == nil }

func (r *Runner) goWithoutImages(why error) {
	if _, short := errors.AsType[*split.FitError](why); short {
		why = fmt.Errorf("its image encoder does not fit beside it: %w: %s", why, cmp.Or(r.opts.MoreMemory, "add a worker"))
	}
	r.NoImages, r.opts.Limits.Images = why, nil
	r.opts.Logger.Warn("the model will read text only", "model", r.Model.Path, "reason", why)
}

// loadEncoder comes after the text model, which so never lacks memory because of it.
func (r *Runner) loadEncoder(ctx context.Context, c *cluster.Cluster) error {
	if !r.readsImages() {
		return nil
	}
	program, err := c.Compile(ctx, r.encoder.Network.Graph)
	if ctx.Err() != nil && err != nil {
		return err
	} else if err != nil {
		r.goWithoutImages(err)
		return nil
	}
	r.EncoderProgram, r.encoder.program = program, program
	r.closers = append(r.closers, func() { _ = program.Close() })
	return nil
}

// encode returns the outputs for one of an image's tiles. The graph has no state, so a
// cluster repeats by itself a run that lost a worker.
func (e *encoder) encode(ctx context.Context, m *promptImage, tile int) ([]graph.Data, error) {
	hash := m.tileHash(tile)
	if outputs, ok := e.outputs.get(hash); ok {
		return outputs, nil
	}
	if err := e.running.enter(ctx); err != nil {
		return nil, err
	}
	defer e.running.leave()
	if outputs, ok := e.outputs.get(hash); ok { // it was being encoded for another request
		return outputs, nil
	}
	canvas := m.canvas.Load()
	if canvas == nil {
		if err := m.decode(ctx, func(whole *picture.RGB) { canvas = e.Canvas(m.layout, whole) }); err != nil {
			return nil, err
		}
	}
	if m.canvas.Store(nil); e.lacksOtherTiles(m, tile) {
		m.canvas.Store(canvas)
	}
	outputs, err := e.program.Run(ctx, e.Inputs(m.layout.Tiles[tile], canvas))
	if err != nil {
		return nil, err
	}
	e.outputs.add(hash, outputs, len(outputs)*len(outputs[0].Bytes))
	return outputs, nil
}

// lacksOtherTiles allows for a tile that was asked for just before this one, and comes after it.
func (e *encoder) lacksOtherTiles(m *promptImage, tile int) bool {
	for other := max(tile-1, 0); other < len(m.layout.Tiles); other++ {
		if _, ok := e.outputs.get(m.tileHash(other)); !ok && other != tile {
			return true
		}
	}
	return false
}

// PlanEncoder says where the image encoder would go, beside a plan of the text model.
// The plan is nil if the model reads no images.
func (r *Runner) PlanEncoder(text *split.Plan) (*split.Plan, error) {
	if !r.readsImages() {
		return nil, nil
	}
	return text.Beside(r.encoder.Network.Graph)
}

func (r *Runner) leavesRoom(text *split.Plan) bool {
	_, err := r.PlanEncoder(text)
	return err == nil
}

// checkEncoderFits gives up an encoder that has no place beside even the smallest text model.
func (r *Runner) checkEncoderFits(ctx context.Context, c Planner) error {
	if !r.readsImages() {
		return nil
	}
	text, err := c.Plan(ctx, r.Network.Graph)
	if err == nil {
		_, err = r.PlanEncoder(text)
	}
	if _, short := errors.AsType[*split.FitError](err); err == nil || text == nil && !short {
		return err
	}
	r.goWithoutImages(err)
	r.Network, err = r.Model.Build(r.smallestLimits())
	return err
}
