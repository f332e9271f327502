package hub

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const commit = "0123456789abcdef0123456789abcdef01234567"

// fakeHub serves the repository o/r, two files to a page, and redirects
// weights to a second server as the real hub does.
type fakeHub struct {
	files map[string][]byte
	cache string

	mu       sync.Mutex
	requests []request
	// intercept, if set, sees each request first, and reports whether it answered.
	intercept func(http.ResponseWriter, *http.Request) bool
}

type request struct {
	storage                bool
	path, byteRange, token string
}

func newFakeHub(t *testing.T, files map[string][]byte) *fakeHub {
	t.Helper()
	h := &fakeHub{files: files, cache: t.TempDir()}
	serve := func(w http.ResponseWriter, r *http.Request, name string) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(files[name]))
	}
	storage := h.start(t, true, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serve(w, r, r.URL.Path[1:]) }))
	mux := http.NewServeMux()
	mux.HandleFunc("/api/models/o/r/revision/main", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"sha":%q}`, commit) })
	mux.HandleFunc("/api/models/o/r/tree/"+commit, h.servePage)
	mux.HandleFunc("/o/r/resolve/"+commit+"/{name...}", func(w http.ResponseWriter, r *http.Request) {
		if name := r.PathValue("name"); strings.HasSuffix(name, ".json") {
			serve(w, r, name)
		} else {
			http.Redirect(w, r, storage+strings.TrimPrefix(r.URL.EscapedPath(), "/o/r/resolve/"+commit), http.StatusFound)
		}
	})
	for name, value := range map[string]string{
		"HF_ENDPOINT": h.start(t, false, mux), "HF_HOME": t.TempDir(), "HF_HUB_CACHE": h.cache,
		"HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": "", "HF_TOKEN_PATH": "", "HF_HUB_OFFLINE": "", "HF_HUB_DOWNLOAD_TIMEOUT": "",
	} {
		t.Setenv(name, value)
	}
	return h
}

func (h *fakeHub) start(t *testing.T, storage bool, next http.Handler) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		h.requests = append(h.requests, request{storage, r.URL.Path, r.Header.Get("Range"), r.Header.Get("Authorization")})
		intercept := h.intercept
		h.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			next.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func (h *fakeHub) servePage(w http.ResponseWriter, r *http.Request) {
	names := slices.Sorted(maps.Keys(h.files))
	start, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
	if start+2 < len(names) {
		w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?cursor=%d>; rel="next"`, r.Host, r.URL.Path, start+2))
	}
	var entries []string
	for _, name := range names[start:min(start+2, len(names))] {
		path, _ := json.Marshal(name)
		digest := fmt.Sprintf(`"lfs":{"oid":%q}`, sha256Of(h.files[name]))
		if string(h.files[name]) == "{}" {
			digest = `"oid":"9e26dfeeb6e641a33dae4961196235bdb965b21b"` // from git hash-object
		}
		entries = append(entries, fmt.Sprintf(`{"type":"file","path":%s,"size":%d,%s}`, path, len(h.files[name]), digest))
	}
	fmt.Fprintf(w, "[%s]", strings.Join(entries, ","))
}

// on has respond answer the requests whose path begins with prefix.
func (h *fakeHub) on(prefix string, respond http.HandlerFunc) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasPrefix(r.URL.Path, prefix) {
			return false
		}
		respond(w, r)
		return true
	}
}

// heal ends interception, and returns and clears the requests so far.
func (h *fakeHub) heal() []request {
	h.mu.Lock()
	defer h.mu.Unlock()
	requests := h.requests
	h.requests, h.intercept = nil, nil
	return requests
}

func storageRanges(requests []request) string {
	var ranges []string
	for _, r := range requests {
		if r.storage {
			ranges = append(ranges, strings.TrimPrefix(r.byteRange, "bytes="))
		}
	}
	return strings.Join(ranges, " ")
}

func sha256Of(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// folderFiles has a 64×64 matrix and a vector of 64, both F32.
func folderFiles() map[string][]byte {
	header := `{"m":{"dtype":"F32","shape":[64,64],"data_offsets":[0,16384]},"v":{"dtype":"F32","shape":[64],"data_offsets":[16384,16640]}}`
	weights := slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), make([]byte, 16640))
	return map[string][]byte{
		"config.json": []byte("{}"), "tokenizer.json": []byte("{ }"), "tokenizer_config.json": []byte("{}"), "model.safetensors": weights,
		"pytorch_model.bin": []byte("no"), "onnx/model.safetensors": []byte("no"), "consolidated.safetensors": []byte("no"),
	}
}
