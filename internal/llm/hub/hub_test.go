package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

var weights = bytes.Repeat([]byte("0123456789"), 100)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newClient(t *testing.T) *Client {
	t.Helper()
	c, err := FromEnv()
	must(t, err)
	c.backoff = time.Millisecond
	return c
}

func fetchModel(ctx context.Context, c *Client, name string) (string, error) {
	m, err := c.Resolve(ctx, name)
	if err != nil {
		return "", err
	}
	return c.Download(ctx, m, nil)
}

func expectWeights(t *testing.T, c *Client) {
	t.Helper()
	path, err := fetchModel(t.Context(), c, "o/r")
	if got, _ := os.ReadFile(path); err != nil || !bytes.Equal(got, weights) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestAFolderArrivesInTheStandardLayout(t *testing.T) {
	h, c := newFakeHub(t, folderFiles()), newClient(t)
	m, err := c.Resolve(t.Context(), "o/r")
	must(t, err)
	size := int64(len(h.files["model.safetensors"]))
	if written, _ := os.ReadDir(h.cache); len(written) != 0 || !m.LacksWeights() || m.MissingBytes() != size+7 {
		t.Errorf("resolving wrote %v and found %+v", written, m.Files)
	}
	var last [2]int64
	dir, err := c.Download(t.Context(), m, func(done, total int64) { last = [2]int64{done, total} })
	must(t, err)
	repo := filepath.Join(h.cache, "models--o--r")
	ref, _ := os.ReadFile(filepath.Join(repo, "refs", "main"))
	files, _ := os.ReadDir(dir)
	if dir != filepath.Join(repo, "snapshots", commit) || string(ref) != commit || len(files) != 4 || last != [2]int64{size + 7, size + 7} {
		t.Errorf("got %s with %v, ref %q and progress %v", dir, files, ref, last)
	}
	if target, err := os.Readlink(filepath.Join(dir, "model.safetensors")); err == nil &&
		filepath.ToSlash(target) != "../../blobs/"+sha256Of(h.files["model.safetensors"]) {
		t.Errorf("the link leads to %s", target)
	}
}

func TestACachedModelNeedsNoNetwork(t *testing.T) {
	h, c := newFakeHub(t, folderFiles()), newClient(t)
	want, err := fetchModel(t.Context(), c, "o/r")
	must(t, err)
	h.heal()
	if got, err := fetchModel(t.Context(), c, "o/r"); got != want || err != nil || len(h.heal()) != 0 {
		t.Errorf("the cache gave %s, %v, or was not enough", got, err)
	}
}

func TestFetchingOneTagDoesNotChangeTheDefault(t *testing.T) {
	newFakeHub(t, map[string][]byte{"m-Q2_K.gguf": []byte("small"), "sub dir/m #1%-Q8_0.gguf": weights})
	_, err := fetchModel(t.Context(), newClient(t), "o/r:q2_k")
	must(t, err)
	expectWeights(t, newClient(t))
}

func TestTheTokenGoesOnlyToTheHub(t *testing.T) {
	h := newFakeHub(t, map[string][]byte{"m.gguf": weights})
	must(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("made-up\r\n"), 0o600))
	expectWeights(t, newClient(t))
	requests := h.heal()
	for _, r := range requests {
		if r.storage && r.token != "" || !r.storage && r.token != "Bearer made-up" {
			t.Errorf("got %+v", r)
		}
	}
	if storageRanges(requests) == "" {
		t.Error("there was no redirect")
	}
}

func TestACancelledDownloadResumes(t *testing.T) {
	h, c := newFakeHub(t, map[string][]byte{"m.gguf": weights}), newClient(t)
	h.on("/m.gguf", func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(weights[:300])
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m, err := c.Resolve(ctx, "o/r")
	must(t, err)
	if _, err := c.Download(ctx, m, func(int64, int64) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	h.heal()
	expectWeights(t, c)
	if got := storageRanges(h.heal()); got != "300-" {
		t.Errorf("asked for %s", got)
	}
}

func TestAConnectionThatKeepsBreakingStillFinishes(t *testing.T) {
	h := newFakeHub(t, map[string][]byte{"m.gguf": weights})
	h.on("/m.gguf", func(w http.ResponseWriter, r *http.Request) {
		var from int
		_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from)
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-999/1000", from))
		w.Header().Set("Content-Length", fmt.Sprint(1000-from))
		w.WriteHeader(http.StatusPartialContent)
		_, _ = w.Write(weights[from : from+100])
	})
	expectWeights(t, newClient(t))
}

func TestABadLeftoverIsFetchedAgain(t *testing.T) {
	for _, c := range []struct {
		suffix   string
		leftover []byte
		ranges   string
	}{
		{".incomplete", []byte("wrong"), "5- 0-"},
		{".incomplete", make([]byte, 2000), "0-"},
		{".incomplete", weights, ""},
		{"", weights[:5], "0-"},
		{"", make([]byte, len(weights)), "0-"},
		{"", weights, ""},
	} {
		h := newFakeHub(t, map[string][]byte{"m.gguf": weights})
		must(t, replaceWith(repoCache{h.cache, "o/r"}.path("blobs", sha256Of(weights)+c.suffix), c.leftover))
		expectWeights(t, newClient(t))
		if got := storageRanges(h.heal()); got != c.ranges {
			t.Errorf("asked for %q, want %q", got, c.ranges)
		}
	}
}

func TestClientsAtOnceDownloadOnce(t *testing.T) {
	h := newFakeHub(t, map[string][]byte{"m.gguf": weights})
	h.on("/m.gguf", func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(50 * time.Millisecond)
		_, _ = w.Write(weights)
	})
	var clients sync.WaitGroup
	for range 3 {
		c := newClient(t)
		clients.Go(func() { expectWeights(t, c) })
	}
	clients.Wait()
	if got := storageRanges(h.heal()); got != "0-" {
		t.Errorf("asked for %s", got)
	}
}

func TestFailuresHaveAKindAndPoisonNothing(t *testing.T) {
	answer := func(status int, code, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Error-Code", code)
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		}
	}
	stall := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/m.gguf" {
			_ = http.NewResponseController(w).Flush()
		}
		<-r.Context().Done()
	}
	for name, c := range map[string]struct {
		path    string
		respond http.HandlerFunc
		want    error
	}{
		"no repository":  {"/api", answer(401, "", ""), ErrNotFound},
		"gated":          {"/o/r/resolve", answer(401, "GatedRepo", ""), ErrGated},
		"hidden digests": {"/api/models/o/r/tree", answer(200, "", `[{"type":"file","path":"m.gguf","lfs":{"oid":"****"}}]`), ErrGated},
		"login page":     {"/api", answer(200, "", "<html>"), ErrNoNetwork},
		"outage":         {"/m.gguf", answer(503, "", ""), ErrNoNetwork},
		"silence":        {"/api", stall, ErrNoNetwork},
		"stalled body":   {"/m.gguf", stall, ErrNoNetwork},
		"short file":     {"/m.gguf", answer(200, "", "012"), ErrNoNetwork},
		"long file":      {"/m.gguf", answer(200, "", string(weights)+"x"), errCorrupt},
		"wrong file":     {"/m.gguf", answer(200, "", strings.Repeat("x", 1000)), errCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			h, client := newFakeHub(t, map[string][]byte{"m.gguf": weights}), newClient(t)
			if strings.HasPrefix(name, "silence") || strings.HasPrefix(name, "stalled") {
				client.stall = 50 * time.Millisecond
			}
			h.on(c.path, c.respond)
			if _, err := fetchModel(t.Context(), client, "o/r"); !errors.Is(err, c.want) || !strings.HasPrefix(err.Error(), "o/r: ") {
				t.Errorf("got %v, want %v", err, c.want)
			}
			h.heal()
			expectWeights(t, newClient(t))
		})
	}
}

func TestOfflineModeSendsNothing(t *testing.T) {
	h := newFakeHub(t, folderFiles())
	t.Setenv("HF_HUB_OFFLINE", "True")
	if _, err := fetchModel(t.Context(), newClient(t), "o/r"); !errors.Is(err, ErrNoNetwork) || len(h.heal()) != 0 {
		t.Errorf("got %v", err)
	}
}

func TestNamesFromTheServerCannotLeaveTheCache(t *testing.T) {
	file := func(path, digest string) string {
		return fmt.Sprintf(`[{"type":"file","path":%q,"size":1000,"oid":%q}]`, path, digest)
	}
	for _, c := range [][3]string{ // the endpoint, its answer, and a part of the error
		{"tree", file("../../../m.gguf", sha256Of(weights))},
		{"tree", file("/m.gguf", sha256Of(weights))},
		{"tree", file(`..\m.gguf`, sha256Of(weights))},
		{"tree", file("m.gguf", "../../escaped"), "no valid checksum"},
		{"revision", `{"sha":"../../escaped"}`, "no valid commit"},
	} {
		h := newFakeHub(t, map[string][]byte{"m.gguf": weights})
		h.on("/api/models/o/r/"+c[0], func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, c[1]) })
		if m, err := newClient(t).Resolve(t.Context(), "o/r"); err == nil {
			t.Errorf("%s gave %+v", c[1], m.Files)
		} else if !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s gave the error %v, want one that says %q", c[1], err, c[2])
		}
	}
}

func TestShardsAreThoseThatTheIndexLists(t *testing.T) {
	files := folderFiles()
	files["a.safetensors"], files["b.safetensors"] = files[wholeWeights], weights
	files[shardIndex] = []byte(`{"weight_map":{"m":"a.safetensors","w":"b.safetensors"}}`)
	delete(files, wholeWeights)
	h := newFakeHub(t, files)
	for _, start := range []string{"first", "second"} {
		dir, err := fetchModel(t.Context(), newClient(t), "o/r")
		must(t, err)
		got, _ := filepath.Glob(filepath.Join(dir, "*.safetensors"))
		if requests := h.heal(); len(got) != 2 || filepath.Base(got[1]) != "b.safetensors" || start == "second" && len(requests) > 0 {
			t.Errorf("the %s start has %v after %d requests", start, got, len(requests))
		}
	}
}
