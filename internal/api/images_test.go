package api_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/synth"
)

// visionRig serves the models "vision" and "text".
func visionRig(t *testing.T) *rig {
	path, err := synth.WriteTinyVision(t.TempDir(), "gemma3")
	must(t, err)
	vision := api.Model{ID: "vision", Open: func(context.Context) (*models.Model, error) { return models.Open(path, models.Options{}) }}
	return newRig(t, setup{Config: api.Config{Models: []api.Model{vision, tinyModel(t, "text", "llama")}, Loading: runner.Options{Images: true}}})
}

// noiseURL is a PNG file with so many bytes after its end.
func noiseURL(t *testing.T, seed byte, padding int) string {
	m, file := image.NewGray(image.Rect(0, 0, 20, 12)), new(bytes.Buffer)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(m.Pix)
	must(t, png.Encode(file, m))
	return "data:image/png;base64," + base64.StdEncoding.EncodeToString(append(file.Bytes(), make([]byte, padding)...))
}

func askAbout(model, url string) string {
	return fmt.Sprintf(`{"model":%q,"temperature":0,"max_tokens":3,"logprobs":true,"messages":[{"role":"user","content":[`+
		`{"type":"text","text":"what is"},{"type":"image_url","image_url":{"url":"%s","detail":"low"}}]}]}`, model, url)
}

func (r *rig) sees(url string) (answer string, cached int64) {
	got := gjson.Parse(r.ok(chatPath, askAbout("vision", url)).text)
	return got.Get("choices.0.logprobs").Raw, got.Get("usage.prompt_tokens_details.cached_tokens").Int()
}

func TestAnAnswerFollowsItsImageAndTheSameImageIsCached(t *testing.T) {
	r := visionRig(t)
	first, _ := r.sees(noiseURL(t, 1, 0))
	if again, cached := r.sees(noiseURL(t, 1, 0)); again != first || cached < 32 {
		t.Errorf("the same image had %d tokens cached, and got\n%s\nafter\n%s", cached, again, first)
	}
	if other, _ := r.sees(noiseURL(t, 2, 0)); other == first {
		t.Errorf("another image got %s too", other)
	}
}

func TestAnImageSurvivesTheLossOfAWorkerThatIsEncodingIt(t *testing.T) {
	want, _ := visionRig(t).sees(noiseURL(t, 1, 0))
	r := visionRig(t)
	r.sees(noiseURL(t, 2, 0))
	if workers := r.model(0, "encoder_parts.#.worker").Raw; !strings.Contains(workers, "w1") {
		t.Fatalf("the encoder is on %s, so the loss would spare it", workers)
	}
	r.gate.passes.Store(0)
	// The text before the image is in the cache, so the encoder's run is the first.
	stream := r.stream(chatPath, strings.Replace(askAbout("vision", noiseURL(t, 1, 0)), "{", `{"stream":true,`, 1))
	eventually(t, "the request runs", func() bool { return r.model(0, "active").Int() == 1 })
	r.kill()
	stream.rest("choices.0.delta.content")
	if got, cached := r.sees(noiseURL(t, 1, 0)); got != want || cached < 32 {
		t.Errorf("with %d tokens cached, got\n%s\nwant\n%s", cached, got, want)
	}
}

func TestImagesThatCannotBeUsedAreRefusedWithAFix(t *testing.T) {
	r, good := visionRig(t), noiseURL(t, 1, 0)
	for want, body := range map[string]string{
		"fetches no URL":       askAbout("vision", r.url+"/cat.png"),
		"opens no file":        askAbout("vision", "file:///cat.png"),
		"must be a data URL":   askAbout("vision", "data:image/svg+xml,<svg/>"),
		"not valid base64":     askAbout("vision", "data:image/png;base64,!!"),
		"not a PNG, JPEG":      askAbout("vision", "data:image/png;base64,AAAA"),
		"cannot be read":       askAbout("vision", good[:22+200]),
		"has no image encoder": askAbout("text", good),
	} {
		if got := r.call(chatPath, body); got.status != http.StatusBadRequest || !strings.Contains(got.text, want) {
			t.Errorf("got %d %s, want %q", got.status, got.text, want)
		}
	}
}

func TestOnlyImagesMayMakeABodyLarge(t *testing.T) {
	r := visionRig(t)
	r.sees(noiseURL(t, 1, 7<<20))
	if got := r.call(chatPath, askAbout("vision", noiseURL(t, 1, 0))+strings.Repeat(" ", 8<<20)); got.status != http.StatusRequestEntityTooLarge {
		t.Errorf("got %d %s", got.status, got.text)
	}
}
