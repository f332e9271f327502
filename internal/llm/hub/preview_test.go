package hub

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
)

func preview(t *testing.T, inspect func(path string) error) error {
	t.Helper()
	c := newClient(t)
	m, err := c.Resolve(t.Context(), "o/r")
	must(t, err)
	err = c.Preview(t.Context(), m, inspect)
	if left, _ := filepath.Glob(m.repo.path(previewPrefix + "*")); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
	return err
}

// shard is one of two GGUF files, with 4 MiB of weights and then a vector, all of sevens.
func shard(t *testing.T, index uint32, vector string) []byte {
	t.Helper()
	meta := new(gguf.Metadata)
	meta.SetUint32("split.no", index)
	meta.SetUint32("split.count", 2)
	var file bytes.Buffer
	must(t, gguf.Write(&file, meta, []gguf.Tensor{
		{Name: fmt.Sprint("blk.", index), Type: graph.F32, Shape: []int64{1024, 1024}}, {Name: vector, Type: graph.F32, Shape: []int64{8}},
	}, func(w io.Writer, t gguf.Tensor) error {
		_, err := w.Write(bytes.Repeat([]byte{7}, int(t.Bytes())))
		return err
	}))
	return file.Bytes()
}

func TestAPreviewOfShardsHasTheirHeadersAndSettingsAndNoWeights(t *testing.T) {
	h := newFakeHub(t, map[string][]byte{"d/m-00001-of-00002.gguf": shard(t, 0, "output_norm.weight"), "d/m-00002-of-00002.gguf": shard(t, 1, "rope_freqs.weight")})
	must(t, preview(t, func(path string) error {
		f, err := gguf.Open(path)
		must(t, err)
		for name, want := range map[string]byte{"rope_freqs.weight": 7, "blk.0": 0, "blk.1": 0} {
			tensor, err := f.Tensor(name)
			must(t, err)
			var middle [1]byte
			if _, err := tensor.Source.ReadAt(middle[:], tensor.Bytes()/2); err != nil || middle[0] != want {
				t.Errorf("%s holds %v (%v)", name, middle, err)
			}
		}
		return f.Close()
	}))
	total := 0
	for byteRange := range strings.FieldsSeq(storageRanges(h.heal())) {
		var from, to int
		_, err := fmt.Sscanf(byteRange, "%d-%d", &from, &to)
		must(t, err)
		total += to + 1 - from
	}
	if total > 1<<20 {
		t.Errorf("it fetched %d bytes", total)
	}
}

func TestAPreviewOfAFolderHasItsSmallFilesAndIsCalledByItsRepository(t *testing.T) {
	h, refusal := newFakeHub(t, chatFolder()), errors.New("no")
	err := preview(t, func(dir string) error {
		for _, name := range []string{"chat_template.jinja", "config.json", "model.safetensors"} { // whose weights are zeros
			if got, _ := os.ReadFile(filepath.Join(dir, name)); !bytes.Equal(got, h.files[name]) {
				t.Errorf("%s holds %.40q", name, got)
			}
		}
		return fmt.Errorf("%s: %w", dir, refusal)
	})
	if !errors.Is(err, refusal) || err.Error() != "o/r: no" {
		t.Errorf("got %v", err)
	}
}

func TestAHeaderThatDoesNotArriveIsNotBlamedOnTheModel(t *testing.T) {
	h := newFakeHub(t, map[string][]byte{"m.gguf": shard(t, 0, "v")})
	h.on("/m.gguf", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "GGUF") })
	if err := preview(t, func(string) error { return errors.New("it was inspected") }); !errors.Is(err, ErrNoNetwork) {
		t.Errorf("got %v", err)
	}
}
