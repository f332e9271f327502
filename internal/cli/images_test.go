package cli_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/weft/weft/internal/llm/synth"
)

// TestImageScripts gives its scripts the model $VISION, which is o/r on the hub too, the
// files 0.png and 1.png, and the bodies $ASK0 and $ASK1 of chats about them.
func TestImageScripts(t *testing.T) {
	dir := t.TempDir()
	path, err := synth.WriteTinyVision(dir, "gemma3")
	model, modelErr := os.ReadFile(path)
	projector, projectorErr := os.ReadFile(filepath.Join(dir, "mmproj-vision.gguf"))
	if err := errors.Join(err, modelErr, projectorErr); err != nil {
		t.Fatal(err)
	}
	hub := serveHub(t, map[string][]byte{"m-F16.gguf": model, "mmproj-F16.gguf": projector, "mmproj-F32.gguf": append(bytes.Clone(projector), 0)}, "m-F16.gguf", "mmproj-F16.gguf")
	setup := scriptSetup(t, map[string]string{"VISION": path, "HF_ENDPOINT": hub})
	testscript.Run(t, testscript.Params{
		Dir: "testdata/images", RequireExplicitExec: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"await": await, "call": call},
		Setup: func(env *testscript.Env) error {
			unknown := bytes.Replace(projector, []byte("gemma3"), []byte("zebra3"), 1)
			errs := []error{setup(env), os.WriteFile(filepath.Join(env.WorkDir, "mmproj-other.gguf"), unknown, 0o600)}
			for seed := range byte(2) {
				m, file := image.NewGray(image.Rect(0, 0, 20, 12)), new(bytes.Buffer)
				_, _ = rand.NewChaCha8([32]byte{seed}).Read(m.Pix)
				errs = append(errs, png.Encode(file, m), os.WriteFile(filepath.Join(env.WorkDir, fmt.Sprint(seed, ".png")), file.Bytes(), 0o600))
				env.Setenv(fmt.Sprint("ASK", seed), fmt.Sprintf(`{"temperature":0,"max_tokens":4,"logprobs":true,"messages":[{"role":"user","content":[`+
					`{"type":"image_url","image_url":{"url":"data:image/png;base64,%s"}},{"type":"text","text":"hi"}]}]}`, base64.StdEncoding.EncodeToString(file.Bytes())))
			}
			return errors.Join(errs...)
		},
	})
}
