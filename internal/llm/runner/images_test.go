package runner

import (
	"bytes"
	"context"
	"errors"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/picture"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
)

func noise(t *testing.T, seed byte, w, h int) []byte {
	m, file := image.NewNRGBA(image.Rect(0, 0, w, h)), new(bytes.Buffer)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(m.Pix)
	check(t, png.Encode(file, m))
	return file.Bytes()
}

func tinyVision(t *testing.T, encoder string) string {
	path, err := synth.WriteTinyVision(t.TempDir(), encoder)
	check(t, err)
	return path
}

func seeing(t *testing.T, path string, limits nn.Limits) *Runner {
	t.Helper()
	m, err := models.Open(path, models.Options{ImageTokens: 80})
	check(t, err)
	r, err := New(m, Options{Limits: limits, Images: true})
	check(t, err)
	t.Cleanup(r.Close)
	return r
}

func about(question string, files ...[]byte) prompt.Request {
	m := prompt.Message{Role: prompt.User, Content: question}
	for _, file := range files {
		m.Images = append(m.Images, prompt.Image{At: len(question), File: file})
	}
	return prompt.Request{Messages: []prompt.Message{m}}
}

type counted struct {
	schedule.Program
	runs int
}

func (c *counted) Run(ctx context.Context, in map[string]graph.Data) ([]graph.Data, error) {
	c.runs++
	return c.Program.Run(ctx, in)
}

func TestEachEncoderSeesAnImageAndEncodesItOnce(t *testing.T) {
	for _, name := range models.TinyEncoders() {
		t.Run(name, func(t *testing.T) {
			r := seeing(t, tinyVision(t, name), nn.Limits{Context: 512})
			check(t, r.NoImages)
			check(t, r.LoadHere(t.Context()))
			encoder := &counted{Program: r.encoder.program}
			r.encoder.program = encoder
			logits := func(question string, file []byte) []float32 {
				p, err := r.Prepare(t.Context(), about(question, file))
				check(t, err)
				values, err := r.PromptLogits(t.Context(), p)
				check(t, err)
				return values
			}
			first, other, runs := logits("a", noise(t, 1, 50, 20)), logits("a", noise(t, 2, 50, 20)), encoder.runs
			if logits("b", noise(t, 1, 50, 20)); slices.Equal(first, other) || !slices.Equal(first, logits("a", noise(t, 1, 50, 20))) || encoder.runs != runs {
				t.Errorf("the logits do not follow the image, or it took %d more runs", encoder.runs-runs)
			}
		})
	}
}

func TestAnImageOfAnyShapeStaysWithinItsTokens(t *testing.T) {
	for _, name := range models.TinyEncoders() {
		e := seeing(t, tinyVision(t, name), nn.Limits{Context: 512}).encoder
		for _, size := range []image.Point{{1, 1}, {picture.MaxAspect, 1}, {1, picture.MaxAspect}, {37, 38}, {8000, 8000}, {500, 100_000}} {
			rows := 0
			for _, tile := range e.Layout(size).Tiles {
				if rows += tile.Grid.X * tile.Grid.Y; tile.Grid.X*tile.Grid.Y < 4 || rows > 80 {
					t.Errorf("%s: %v has a tile of %v, and %d rows so far", name, size, tile.Grid, rows)
				}
			}
		}
	}
}

func wantRefusal(t *testing.T, r *Runner, request prompt.Request, want string) {
	t.Helper()
	check(t, r.ReadTokenizer())
	_, err := r.Prepare(t.Context(), request)
	if _, refused := errors.AsType[*prompt.RequestError](err); !refused || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestBadImagesAreRefusedBeforeAnAnswerBegins(t *testing.T) {
	r, good := seeing(t, tinyVision(t, "mlp"), nn.Limits{Context: 512}), noise(t, 1, 9, 9)
	crowded := about("a", slices.Repeat([][]byte{good}, 8)...)
	crowded.Context = 512
	wantRefusal(t, r, about("a", good, good[:len(good)/2]), "image 2: the png file cannot be read")
	wantRefusal(t, r, about("a", slices.Repeat([][]byte{good}, prompt.MaxImages+1)...), "the limit is 256")
	wantRefusal(t, r, crowded, "its images take 512")
}

func TestAnEncoderThatCannotRunLeavesTheTextModel(t *testing.T) {
	for want, spoil := range map[string]func(file []byte) []byte{
		`"pixtral_" is not supported`: func(file []byte) []byte { return bytes.Replace(file, []byte("idefics3"), []byte("pixtral_"), 1) },
		"is missing":                  func(file []byte) []byte { return bytes.Replace(file, []byte("post_ln"), []byte("post_xx"), 1) },
		"mmproj-vision.gguf":          func(file []byte) []byte { return file[:len(file)/2] },
	} {
		path := tinyVision(t, "idefics3")
		projector := filepath.Join(filepath.Dir(path), "mmproj-vision.gguf")
		file, err := os.ReadFile(projector)
		check(t, err)
		check(t, os.WriteFile(projector, spoil(file), 0o600))
		r := seeing(t, path, nn.Limits{Context: 64})
		check(t, r.LoadHere(t.Context()))
		check(t, r.Check(t.Context()))
		wantRefusal(t, r, about("a", noise(t, 1, 9, 9)), want)

		m, err := models.Open(path, models.Options{Projector: projector})
		check(t, err)
		if _, err := New(m, Options{Images: true}); err == nil || !strings.Contains(err.Error(), "--mmproj") {
			t.Errorf("a file that the user named gave %v", err)
		}
	}
}

func TestTheEncoderCountsWhenTheCacheIsChosen(t *testing.T) {
	path, roomy := tinyVision(t, "gemma4v"), table{device("a", "cpu", 1)}
	bytesOf := func(g *graph.Graph) int64 {
		plan, err := roomy.Plan(t.Context(), g)
		check(t, err)
		return plan.Parts[0].Bytes()
	}
	fit := func(memory int64) *Runner {
		r, machine := seeing(t, path, nn.Limits{Sequences: 4}), slices.Clone(roomy)
		machine[0].FreeMemory = memory
		check(t, r.Fit(t.Context(), machine))
		return r
	}
	whole := fit(1 << 30)
	text, encoder := bytesOf(whole.Network.Graph), bytesOf(whole.encoder.Network.Graph)
	if r := fit(text + encoder - 1); r.NoImages != nil || r.Network.Limits.CacheTokens >= whole.Network.Limits.CacheTokens {
		t.Errorf("just short of room, the cache has %d of %d tokens, and images: %v", r.Network.Limits.CacheTokens, whole.Network.Limits.CacheTokens, r.NoImages)
	}
	r := fit(text)
	if wantRefusal(t, r, about("a", noise(t, 1, 9, 9)), "does not fit beside it"); r.Network.Limits.Images != nil {
		t.Error("the text model still takes images")
	}
}

func TestTheLRUDropsWhatWasUsedLongestAgo(t *testing.T) {
	c := newLRU[int](2)
	c.add([32]byte{1}, 1, 1)
	c.add([32]byte{2}, 2, 1)
	c.get([32]byte{1})
	c.add([32]byte{3}, 3, 1)
	for key, want := range map[byte]int{1: 1, 2: 0, 3: 3} {
		if got, _ := c.get([32]byte{key}); got != want {
			t.Errorf("key %d has %d, want %d", key, got, want)
		}
	}
}
