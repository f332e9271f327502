package schedule

import (
	"context"
	"crypto/sha256"
	"errors"
	"image"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

// imageKinds has a model for each way in which images enter one.
var imageKinds = map[string]nn.Images{
	"llama":         {},
	"gemma3":        {Whole: 70},
	"gemma4-shared": {Whole: 70, CausalWhenFull: true},
	"qwen3vl":       {Deep: 2, Axes: []nn.Axis{nn.Time, nn.Down, nn.Across, nn.Down}},
	"qwen35":        {Axes: []nn.Axis{nn.Across, nn.Down}},
}

// gallery is an encoder that makes random rows of an image's name, and counts its runs.
type gallery struct {
	deep int
	runs atomic.Int64
}

func (g *gallery) image(name string, start int) Image {
	hash, grid, width := sha256.Sum256([]byte(name)), image.Pt(10, 7), synth.Tiny("llama").Width
	return Image{Start: start, Grid: grid, Hash: hash, Encode: func(context.Context) (outputs []graph.Data, _ error) {
		g.runs.Add(1)
		rng := rand.New(rand.NewChaCha8(hash))
		for range 1 + g.deep {
			values := make([]float32, int(width)*grid.X*grid.Y)
			for i := range values {
				values[i] = float32(rng.NormFloat64())
			}
			outputs = append(outputs, graph.Floats(values, width, int64(grid.X*grid.Y)))
		}
		return outputs, nil
	}}
}

// showing has images at tokens 5 to 75 and, if there is a second, 90 to 160.
func (g *gallery) showing(names ...string) Request {
	r := Request{Task: Logits, Prompt: prompt(170)}
	for i, name := range names {
		r.Images = append(r.Images, g.image(name, 5+85*i))
	}
	return r
}

func eachImageKind(t *testing.T, test func(t *testing.T, g *gallery, load func(nn.Limits) *rig)) {
	for name, images := range imageKinds {
		t.Run(name, func(t *testing.T) {
			test(t, &gallery{deep: images.Deep}, func(l nn.Limits) *rig {
				l.Images, l.Context = &images, 256
				return newRig(t, synth.Tiny(name), l)
			})
		})
	}
}

func TestImagesGiveTheSameBitsWhateverTheCutsAndLosses(t *testing.T) {
	eachImageKind(t, func(t *testing.T, g *gallery, load func(nn.Limits) *rig) {
		want := generate(t, load(nn.Limits{}).engine(Options{}), g.showing("a", "b")).Values
		for _, batch := range []int{7, 80} {
			r := load(nn.Limits{Batch: batch})
			r.before = r.losingAt(2, 5)
			if got := generate(t, r.engine(Options{}), g.showing("a", "b")).Values; !slices.Equal(got, want) {
				t.Errorf("batches of %d give other logits", batch)
			}
		}
	})
}

func TestAnswersAboutImagesAreTheSameBesideOthersAndWithDrafts(t *testing.T) {
	eachImageKind(t, func(t *testing.T, g *gallery, load func(nn.Limits) *rig) {
		requests := []Request{g.showing("a", "b"), g.showing("b", "a"), g.showing(), g.showing("a", "b")}
		for i := range requests {
			requests[i].Task, requests[i].MaxTokens, requests[i].IgnoreEnd = Generate, 30, true
		}
		// The cache holds two prompts, and not their answers too, so one is preempted.
		crowded := load(nn.Limits{Batch: 32, Sequences: 3, Drafts: 2, CacheTokens: 7 * graph.PageSize}).engine(Options{Queue: 1, Drafter: repeater{}})
		streams, err := crowded.Submit(t.Context(), requests...)
		check(t, err)
		alone := load(nn.Limits{}).engine(Options{})
		for i, stream := range streams {
			var got []int32
			for token, ok := stream.Next(); ok; token, ok = stream.Next() {
				got = append(got, token.ID)
			}
			wantTokens(t, got, generate(t, alone, requests[i]).Tokens)
		}
	})
}

// repeater drafts the last token again.
type repeater struct{}

func (repeater) Draft(_ context.Context, tokens []int32, most int) []int32 {
	return slices.Repeat(tokens[len(tokens)-1:], most)
}

func TestTheCacheKnowsAnImageByItsWholeHash(t *testing.T) {
	eachImageKind(t, func(t *testing.T, g *gallery, load func(nn.Limits) *rig) {
		e := load(nn.Limits{CacheTokens: 1024}).engine(Options{})
		first, runs := g.showing("a"), g.runs.Load()
		want := generate(t, e, first).Values
		if again := generate(t, e, first); !slices.Equal(again.Values, want) || again.Cached < 75 || g.runs.Load() != runs+1 {
			t.Errorf("the same image again: %d tokens were cached, and it was encoded %d times", again.Cached, g.runs.Load()-runs)
		}
		second := g.showing("a", "b")
		second.Prompt, second.Images[1].Start = prompt(250), 175
		if turn := generate(t, e, second); turn.Cached < 75 || g.runs.Load() != runs+2 {
			t.Errorf("a second turn with another image: %d tokens were cached, and there were %d encodings in all", turn.Cached, g.runs.Load()-runs)
		}
		// Its span starts just before a page ends, so that a part of the hash could be taken for all.
		genuine, forged := g.image("c", 62), g.image("d", 62)
		forged.Hash = genuine.Hash
		forged.Hash[31]++
		forgery := generate(t, e, Request{Task: Logits, Prompt: otherPrompt(1, 170), Images: []Image{forged}})
		got := generate(t, e, Request{Task: Logits, Prompt: otherPrompt(1, 170), Images: []Image{genuine}})
		if got.Cached > 62 || slices.Equal(got.Values, forgery.Values) {
			t.Errorf("%d tokens were cached from an image with a like hash", got.Cached)
		}
		if text := generate(t, e, g.showing()); text.Cached > 5 {
			t.Errorf("a text got %d tokens from a prompt with an image", text.Cached)
		}
	})
}

func TestTextIsTheSameInANetworkThatTakesImages(t *testing.T) {
	for name, images := range imageKinds {
		logits := func(images *nn.Images) []float32 {
			return logitsAfter(t, newRig(t, synth.Tiny(name), nn.Limits{Context: 128, Images: images}).engine(Options{}), prompt(70))
		}
		if !slices.Equal(logits(&images), logits(nil)) {
			t.Errorf("%s gives other logits", name)
		}
	}
}

func TestAFailedEncoderFailsOnlyItsRequest(t *testing.T) {
	g, broken := new(gallery), errors.New("broken")
	e := tiny(t, nn.Limits{Context: 256, Sequences: 2, Images: &nn.Images{}}).engine(Options{})
	bad := g.showing("a")
	bad.Images[0].Encode = func(context.Context) ([]graph.Data, error) { return nil, broken }
	streams, err := e.Submit(t.Context(), bad, g.showing("a"))
	check(t, err)
	if _, err := streams[0].Wait(); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	_, err = streams[1].Wait()
	check(t, err)
}

func TestTextDoesNotWaitForAnothersImage(t *testing.T) {
	e, slow := tiny(t, nn.Limits{Context: 256, Sequences: 2, Images: &nn.Images{}}).engine(Options{}), new(gallery).showing("a")
	slow.Images[0].Encode = func(ctx context.Context) ([]graph.Data, error) { <-ctx.Done(); return nil, ctx.Err() }
	_, err := submit(t.Context(), e, slow)
	check(t, err)
	if got := generate(t, e, Request{Prompt: prompt(170), MaxTokens: 3}); len(got.Tokens) != 3 {
		t.Errorf("got %v", got)
	}
}

func TestImagesOutOfPlaceAreRefused(t *testing.T) {
	g, network := new(gallery), tiny(t, nn.Limits{Context: 256, Images: &nn.Images{}}).network
	for want, images := range map[string][]Image{"no place": {g.image("a", 5), g.image("b", 74)}, "ends with an image": {g.image("a", 100)}} {
		if err := (Request{Prompt: prompt(170), Images: images}).Check(network); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
