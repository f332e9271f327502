package api_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/split"
)

// site is a cluster whose workers a test stops and starts.
type site struct {
	*cluster.Cluster
	t       *testing.T
	worker  worker.Config
	workers []*worker.Worker
	waits   atomic.Int64 // for a worker to join
	// midLoad is called once, when some of a worker's weights have arrived.
	midLoad atomic.Pointer[func()]
}

func newSite(t *testing.T, workers int, cfg cluster.Config, each worker.Config) *site {
	s := &site{t: t, worker: each}
	for range workers {
		cfg.Join = append(cfg.Join, s.start("127.0.0.1:0"))
	}
	cfg.Spread, cfg.Timeout, cfg.CacheDir, cfg.Logger = true, patience, t.TempDir(), slog.New(slog.NewTextHandler(s, nil))
	cfg.Progress = func(p cluster.Progress) {
		if p.Done > 0 {
			if act := s.midLoad.Swap(nil); act != nil {
				(*act)()
			}
		}
	}
	var err error
	s.Cluster, err = cluster.Join(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func (s *site) Write(line []byte) (int, error) {
	s.waits.Add(int64(bytes.Count(line, []byte("waiting for a worker"))))
	return len(line), nil
}

func (s *site) start(address string) string {
	cfg := s.worker
	cfg.Name, cfg.Listen, cfg.LeaseTimeout = "w"+strconv.Itoa(len(s.workers)), address, patience
	cfg.Devices = []worker.Opener{func() (devices.Device, error) { return cpu.New(cpu.Options{Threads: 1}) }}
	w, err := worker.Start(context.Background(), cfg)
	must(s.t, err)
	s.t.Cleanup(func() { _ = w.Close() })
	s.workers = append(s.workers, w)
	return w.Address().String()
}

func (s *site) stopLast() { _ = s.workers[len(s.workers)-1].Close() }

// version returns one of several models that differ only in their weights.
func version(t *testing.T, seed uint64) []byte {
	spec := synth.Tiny("llama")
	spec.Layers, spec.Mix, spec.Seed = 4, "F16", seed
	var file bytes.Buffer
	must(t, spec.Write(&file))
	return file.Bytes()
}

// serveFiles serves each file, with its index as its id.
func serveFiles(t *testing.T, s *site, opts models.Options, paths ...string) *rig {
	cfg := api.Config{Cluster: s.Cluster}
	for i, path := range paths {
		cfg.Models = append(cfg.Models, api.Model{ID: strconv.Itoa(i), Open: func(context.Context) (*models.Model, error) { return models.Open(path, opts) }})
	}
	return newRig(t, setup{Config: cfg})
}

func saved(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "model.gguf")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func (r *rig) textOf(index int) string {
	r.Helper()
	return r.ok(textPath, greedy(8, `"model":"`+strconv.Itoa(index)+`"`)).Get("choices.0.text").Str
}

func (r *rig) wantUnavailable(got response, cause string) {
	r.Helper()
	if got.status != http.StatusServiceUnavailable || !strings.Contains(got.Get("error.message").Str, cause) {
		r.Errorf("got %d %s, want a 503 with %q", got.status, got.text, cause)
	}
}

type fileChange func(path string, content []byte) error

func overwrite(path string, content []byte) error { return os.WriteFile(path, content, 0o600) }

func overwriteKeepingTime(path string, content []byte) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return errors.Join(overwrite(path, content), os.Chtimes(path, time.Time{}, info.ModTime()))
}

func TestARecoveryFromAnOverwrittenFileFailsAndTheNextRequestLoadsItWhole(t *testing.T) {
	old, fresh := version(t, 1), version(t, 2)
	for name, c := range map[string]struct {
		change   fileChange
		parallel split.Parallel
		opts     models.Options
	}{
		"overwritten":       {change: overwrite, parallel: split.Layers},
		"with its old time": {change: overwriteKeepingTime, parallel: split.Layers},
		"quantised at load": {change: overwriteKeepingTime, parallel: split.Layers, opts: models.Options{Quantize: graph.Q8_0}},
		"shared by tensors": {change: overwriteKeepingTime, parallel: split.Tensor},
		"cut short":         {change: func(path string, content []byte) error { return overwrite(path, content[:100]) }, parallel: split.Layers},
	} {
		t.Run(name, func(t *testing.T) {
			s, path := newSite(t, 2, cluster.Config{Parallel: c.parallel}, worker.Config{Private: true}), saved(t, old)
			r := serveFiles(t, s, c.opts, path, saved(t, fresh))
			before := r.textOf(0)
			must(t, c.change(path, fresh))
			if got := r.textOf(0); got != before {
				t.Errorf("the loaded model now says %q, and said %q", got, before)
			}
			s.stopLast()
			r.wantUnavailable(r.call(textPath, greedy(8)), path+": the data changed")
			if name == "cut short" {
				r.wantUnavailable(r.call(textPath, greedy(8)), "cut off")
				must(t, overwrite(path, fresh))
			}
			if got, want := r.textOf(0), r.textOf(1); got != want || got == before {
				t.Errorf("got %q, want %q, and the old model said %q", got, want, before)
			}
		})
	}
}

func TestARecoveryGoesOnWithTheOldModelWhileItsBytesCanBeHad(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not replace or remove an open file")
	}
	old, fresh := version(t, 1), version(t, 2)
	for name, change := range map[string]func(path, workersCopy string) error{
		"replaced by a rename": func(path, workersCopy string) error {
			return errors.Join(os.Remove(workersCopy), os.Rename(saved(t, fresh), path))
		},
		"removed":                          func(path, workersCopy string) error { return errors.Join(os.Remove(workersCopy), os.Remove(path)) },
		"overwritten, but not on a worker": func(path, _ string) error { return overwrite(path, fresh) },
		"overwritten only on a worker":     func(_, workersCopy string) error { return overwriteKeepingTime(workersCopy, fresh) },
		"cut short only on a worker":       func(_, workersCopy string) error { return os.Truncate(workersCopy, int64(len(old)/2)) },
	} {
		t.Run(name, func(t *testing.T) {
			path, workersCopy := saved(t, old), saved(t, old)
			s := newSite(t, 2, cluster.Config{Parallel: split.Layers}, worker.Config{ModelsDir: filepath.Dir(workersCopy)})
			r := serveFiles(t, s, models.Options{}, path)
			want := r.textOf(0)
			must(t, change(path, workersCopy))
			s.stopLast()
			if got := r.textOf(0); got != want || r.model(0, "recoveries").Int() != 1 {
				t.Errorf("got %q after %s recoveries, want %q", got, r.model(0, "recoveries"), want)
			}
		})
	}
}

func TestAFileThatChangesDuringTheFirstLoadFailsThatLoad(t *testing.T) {
	s, path, fresh := newSite(t, 1, cluster.Config{}, worker.Config{Private: true}), saved(t, version(t, 1)), version(t, 2)
	r := serveFiles(t, s, models.Options{}, path, saved(t, fresh))
	s.midLoad.Store(new(func() { _ = overwriteKeepingTime(path, fresh) }))
	r.wantUnavailable(r.call(textPath, greedy(8)), path+": the data changed")
	if got, want := r.textOf(0), r.textOf(1); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWithEveryWorkerGoneAllRequestsShareOneWait(t *testing.T) {
	for _, when := range []string{"loaded", "loading", "not loaded"} {
		t.Run(when, func(t *testing.T) {
			s, path := newSite(t, 1, cluster.Config{Wait: 3 * time.Second}, worker.Config{Private: true}), saved(t, version(t, 1))
			open := func(context.Context) (*models.Model, error) { return models.Open(path, models.Options{}) }
			cfg := oneSlot(8)
			cfg.Cluster, cfg.Models = s.Cluster, []api.Model{{ID: "0", Open: open}, {ID: "1", Open: open}, {ID: "2", Open: open}}
			r, models := newRig(t, cfg), 2
			want := r.textOf(2)
			if when == "loaded" {
				r.textOf(0)
				models = 1
			}
			if when == "loading" {
				s.midLoad.Store(new(s.stopLast))
			} else {
				s.stopLast()
			}
			var requests sync.WaitGroup
			for i := range 6 {
				requests.Go(func() {
					r.wantUnavailable(r.call(textPath, greedy(8, `"model":"`+strconv.Itoa(i%models)+`"`)), "no worker is left")
				})
			}
			if requests.Wait(); s.waits.Load() != 1 {
				t.Errorf("there were %d waits", s.waits.Load())
			}
			s.start(s.workers[0].Address().String())
			for model := range 3 {
				if got := r.textOf(model); got != want {
					t.Errorf("once a worker is back, model %d says %q, want %q", model, got, want)
				}
			}
		})
	}
}
