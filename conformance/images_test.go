//go:build conformance

package conformance

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/format/npy"
	"github.com/weft/weft/internal/format/tensorfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/split"
)

const smolVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"

// An imageCase is an entry of images.json, and what images.py computed for it.
type imageCase struct {
	Hub          string   `json:"hub"`
	ConvertFlags []string `json:"convert_flags"`
	ImageTokens  int      `json:"image_tokens"`

	Folder    string  `json:"folder"`
	PromptIDs []int32 `json:"prompt_ids"`
	MoreIDs   []int32 `json:"more_ids"`
	Turns     []struct {
		Role                 prompt.Role
		Before, Image, After string
	} `json:"turns"`
	logits []float32
}

func TestImagesAgreeWithTransformers(t *testing.T) {
	var cases map[string]imageCase
	must(t, tensorfile.ReadJSON("images.json", &cases))
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		t.Run(name, func(t *testing.T) {
			c, dir := cases[name], filepath.Join(cmp.Or(os.Getenv("CONFORMANCE_REFERENCES"), scratch), "images", name)
			c.load(t, dir, name)
			want := c.compare(t, "one device", c.Folder, "", nil)
			if c.Hub == "" {
				if !slices.Equal(c.compare(t, "by layers", c.Folder, "", threeWorkers(t, split.Layers)), want) {
					t.Error("three workers by layers give other bits than one")
				}
				c.compare(t, "by tensors", c.Folder, "", threeWorkers(t, split.Tensor))
			}
			projector := convertTo(t, c.Folder, filepath.Join(dir, "mmproj.gguf"), "--mmproj", "--outtype", "f16")
			c.compare(t, "GGUF", convertTo(t, c.Folder, filepath.Join(dir, "model.gguf"), append(c.ConvertFlags, "--outtype", "f32")...), projector, nil)
		})
	}
}

// convertTo runs llama.cpp's converter, unless its file is there.
func convertTo(t *testing.T, folder, path string, flags ...string) string {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		_, _, err := run(t.Context(), supplied(t, "CONFORMANCE_PYTHON"), append([]string{supplied(t, "LLAMA_CONVERT"), folder, "--outfile", path}, flags...)...)
		must(t, err)
	}
	return path
}

func (c *imageCase) load(t *testing.T, dir, name string) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(dir, "reference.json")); err != nil {
		_, _, err := run(t.Context(), supplied(t, "CONFORMANCE_PYTHON"), "-B", "images.py", dir, name)
		must(t, err)
	}
	must(t, tensorfile.ReadJSON(filepath.Join(dir, "reference.json"), c))
	values, err := npy.ReadFile(filepath.Join(dir, "values.npy"))
	must(t, err)
	c.logits = values.Floats()
}

// compare returns the last logits that it compared.
func (c *imageCase) compare(t *testing.T, how, path, projector string, workers *cluster.Cluster) (got []float32) {
	t.Helper()
	m, err := models.Open(path, models.Options{Projector: projector, ImageTokens: c.ImageTokens})
	must(t, err)
	r, err := runner.New(m, runner.Options{Limits: nn.Limits{Context: 512, Batch: 24}, Images: true})
	must(t, err)
	defer r.Close()
	if workers == nil {
		must(t, r.LoadHere(t.Context()))
	} else {
		must(t, r.Load(t.Context(), workers))
	}
	must(t, r.NoImages)
	var request prompt.Request
	for _, turn := range c.Turns {
		message := prompt.Message{Role: turn.Role, Content: turn.Before + turn.After}
		if turn.Image != "" {
			file, err := os.ReadFile(turn.Image)
			must(t, err)
			message.Images = []prompt.Image{{At: len(turn.Before), File: file}}
		}
		request.Messages = append(request.Messages, message)
	}
	prompt, err := r.Prepare(t.Context(), request)
	must(t, err)
	if !slices.Equal(prompt.Tokens, c.PromptIDs) {
		t.Fatalf("%s: the prompt's tokens are\n%v\nand transformers has\n%v", how, prompt.Tokens, c.PromptIDs)
	}
	worst := 0.0
	for i, want := range slices.Collect(slices.Chunk(c.logits, r.Network.Vocab)) {
		prompt.Tokens = slices.Concat(c.PromptIDs, c.MoreIDs[:i])
		got, err = r.PromptLogits(t.Context(), prompt)
		must(t, err)
		worst = max(worst, relativeError(got, want))
	}
	t.Log(how)
	wantTolerable(t, worst)
	return got
}

func TestAFolderWhoseEncoderWeftLacksReadsTextAndSaysWhy(t *testing.T) {
	ref := loadReference(t, "mistral3", "small")
	m, err := models.Open(ref.Folder, models.Options{})
	must(t, err)
	r, err := runner.New(m, runner.Options{Limits: nn.Limits{Context: referenceContext}, Images: true})
	must(t, err)
	defer r.Close()
	must(t, r.LoadHere(t.Context()))
	compareLogits(t, r, ref)
	message := prompt.Message{Role: prompt.User, Images: []prompt.Image{{File: plainPicture(t, color.White)}}}
	if _, err := r.Prepare(t.Context(), prompt.Request{Messages: []prompt.Message{message}}); err == nil || !strings.Contains(err.Error(), `encoder "mistral3" is not supported`) {
		t.Errorf("got %v", err)
	}
}

func plainPicture(t *testing.T, c color.Color) []byte {
	t.Helper()
	m, file := image.NewRGBA(image.Rect(0, 0, 96, 64)), new(bytes.Buffer)
	draw.Draw(m, m.Rect, image.NewUniform(c), image.Point{}, draw.Src)
	must(t, png.Encode(file, m))
	return file.Bytes()
}

const colourQuestion = "What color is this image? Answer in one word."

func TestSmolVLMNamesAColourThroughTheAPIOnTwoWorkers(t *testing.T) {
	url := serveWith(t, "", "--model", smolVLM, "--context", "512", "--image-tokens", "64")
	fetch := func(method, path, body string) gjson.Result {
		request, err := http.NewRequestWithContext(t.Context(), method, url+path, strings.NewReader(body))
		must(t, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		if must(t, err); response.StatusCode != http.StatusOK {
			t.Fatalf("got %d %s", response.StatusCode, text)
		}
		return gjson.ParseBytes(text)
	}
	for name, c := range map[string]color.RGBA{"red": {R: 220, A: 255}, "blue": {B: 220, A: 255}} {
		question, _ := json.Marshal(colourQuestion)
		body := fmt.Sprintf(`{"temperature":0,"max_tokens":12,"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,%s"}},{"type":"text","text":%s}]}]}`,
			base64.StdEncoding.EncodeToString(plainPicture(t, c)), question)
		for turn := range 2 {
			got := fetch(http.MethodPost, "/v1/chat/completions", body)
			text, cached := got.Get("choices.0.message.content").Str, got.Get("usage.prompt_tokens_details.cached_tokens").Int()
			if t.Logf("%s: %q, %d tokens cached", name, text, cached); !strings.Contains(strings.ToLower(text), name) || (cached > 64) != (turn == 1) {
				t.Errorf("got %s", got.Raw)
			}
		}
	}
	if model := fetch(http.MethodGet, "/status", "").Get("models.0"); model.Get("parts.#").Int() != 2 || model.Get("encoder_parts.#").Int() != 2 {
		t.Errorf("the model and its encoder are not each on two workers: %s", model.Raw)
	}
}

func TestSmolVLMNamesAColourAtTheTerminal(t *testing.T) {
	path := filepath.Join(t.TempDir(), "picture.png")
	must(t, os.WriteFile(path, plainPicture(t, color.RGBA{G: 180, A: 255}), 0o600))
	got := coordinator[answer](t, "run", colourQuestion, "--image", path, "--model", smolVLM, "--local", "1", "--worker-timeout", "1m",
		"--context", "512", "--image-tokens", "64", "--temperature", "0", "--max-tokens", "12")
	if !strings.Contains(strings.ToLower(got.Text), "green") {
		t.Errorf("got %q", got.Text)
	}
}
