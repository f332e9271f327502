//go:build conformance

package conformance

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/synth"
)

// askBothWays posts a request to a llama-server that uses the gateway, and to one that does not.
func (g *runningGateway) askBothWays(t *testing.T, route, body string, flags ...string) (got, want gjson.Result) {
	t.Helper()
	want = askRoute(t, startLlamaServer(t, append(flags, "--flash-attn", "off")...), "http://localhost"+route, body)
	defer func() {
		if len(g.errors) > 0 {
			t.Errorf("the gateway ended a connection: %s", <-g.errors)
		}
	}()
	return askRoute(t, startLlamaServer(t, slices.Concat(flags, g.offload())...), "http://localhost"+route, body), want
}

// completeEncoder fits a tiny mmproj file to llama.cpp, which is stricter than weft.
func completeEncoder(f *gguf.File, name string) {
	_, text := models.TinyEncoder(name)
	f.Metadata.SetBool("clip.has_vision_encoder", true)
	f.Metadata.SetUint32("clip.vision.projection_dim", uint32(synth.Tiny(text).Width))
	f.Metadata.SetFloat32("clip.vision.attention.layer_norm_epsilon", 1e-6)
	f.Metadata.SetFloat32s("clip.vision.image_mean", []float32{0.5, 0.5, 0.5})
	f.Metadata.SetFloat32s("clip.vision.image_std", []float32{0.5, 0.5, 0.5})
	switch name {
	case "gemma4uv":
		f.Metadata.SetUint32("clip.vision.block_count", 0)
		f.Metadata.SetUint32("clip.vision.projector.scale_factor", 1)
	case "idefics3":
		f.Metadata.SetUint32("clip.vision.projector.scale_factor", 2)
	case "qwen2vl_merger", "qwen2.5vl_merger":
		f.Tensors = slices.DeleteFunc(f.Tensors, func(t gguf.Tensor) bool { return t.Name == "v.patch_embd.bias" })
	case "qwen3vl_merger": // needs fused projections, which take their random values from a larger tensor
		large := f.Tensors[slices.IndexFunc(f.Tensors, func(t gguf.Tensor) bool { return t.Name == "mm.0.weight" })]
		for _, t := range f.Tensors {
			if fused := strings.Replace(t.Name, "attn_q.", "attn_qkv.", 1); fused != t.Name {
				t.Name, t.Shape, t.Source = fused, slices.Clone(t.Shape), large.Source
				t.Shape[len(t.Shape)-1] *= 3
				f.Tensors = append(f.Tensors, t)
			}
		}
	}
}

// completeTextModel does the same for the model that the encoder goes with.
func completeTextModel(f *gguf.File, encoder string) {
	switch encoder {
	case "qwen3vl_merger":
		f.Metadata.SetUint32("qwen3vl.n_deepstack_layers", 1)
	case "idefics3":
		const key, unused = "tokenizer.ggml.tokens", 1 // the tokens of some control characters
		tokens, _ := f.Metadata.Strings(key)
		copy(tokens[unused:], []string{"<fake_token_around_image>", "<global-img>", "ĊĊ"})
		f.Metadata.SetStrings(key, tokens)
	}
}

func TestEachImageEncoderRunsThroughTheGateway(t *testing.T) {
	g, noise, file := startGateway(t, "--local", "2", "--threads", "1"), image.NewGray(image.Rect(0, 0, 72, 48)), new(bytes.Buffer)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix) // it cannot fail
	must(t, png.Encode(file, noise))
	body := fmt.Sprintf(`{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,%s"}}]}],`+
		`"temperature":0,"max_tokens":1,"logprobs":true,"top_logprobs":5}`, base64.StdEncoding.EncodeToString(file.Bytes()))
	for _, name := range models.TinyEncoders() {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			model, err := synth.WriteTinyVision(dir, name)
			must(t, err)
			model = editedGGUF(t, model, func(f *gguf.File) { completeTextModel(f, name) })
			encoder := editedGGUF(t, filepath.Join(dir, "mmproj-vision.gguf"), func(f *gguf.File) { completeEncoder(f, name) })
			got, want := g.askBothWays(t, "/v1/chat/completions", body, "-m", model, "--mmproj", encoder, "--image-max-tokens", "256", "--no-warmup")
			const best = "choices.0.logprobs.content.0.top_logprobs.#.logprob"
			worst := 0.0
			for i, logprob := range want.Get(best).Array() {
				worst = max(worst, math.Abs(got.Get(best).Array()[i].Float()-logprob.Float()))
			}
			// Exactly equal ones would mean that llama.cpp passed the gateway over.
			if t.Logf("the best tokens' log-probabilities are off by up to %.2g", worst); !(worst > 0 && worst < tolerance) {
				t.Errorf("the limit is %g", tolerance)
			}
		})
	}
}

func TestLlamaCppsSamplersRunThroughTheGateway(t *testing.T) {
	g := startGateway(t, "--local", "2", "--threads", "1")
	got, want := g.askBothWays(t, "/completion", `{"prompt":"Tea","seed":1,"temperature":3,"n_predict":16,"return_tokens":true,"backend_sampling":true}`,
		"-m", randomGGUF(t, synth.Tiny("qwen35"), nil), "--backend-sampling")
	if got, want := got.Get("tokens"), want.Get("tokens"); got.Raw != want.Raw || len(got.Array()) != 16 {
		t.Errorf("got %s, want %s", got.Raw, want.Raw)
	}
}
