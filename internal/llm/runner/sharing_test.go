package runner

import (
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/split"
)

// twoServers is workers and a model file, for runners with a cluster each.
type twoServers struct {
	*testing.T
	path    string
	workers []*worker.Worker
}

func newTwoServers(t *testing.T, spec synth.Spec, workers int, memory int64) twoServers {
	s := twoServers{T: t, path: filepath.Join(t.TempDir(), "m.gguf")}
	check(t, spec.WriteFile(s.path))
	for i := range workers {
		open := func() (devices.Device, error) { return cpu.New(cpu.Options{Threads: 1}) }
		w, err := worker.Start(t.Context(), worker.Config{
			Name: "w" + strconv.Itoa(i), Listen: "127.0.0.1:0", Private: true, Devices: []worker.Opener{open}, Memory: memory, LeaseTimeout: time.Minute,
		})
		check(t, err)
		t.Cleanup(func() { _ = w.Close() })
		s.workers = append(s.workers, w)
	}
	return s
}

func (s twoServers) server(cfg cluster.Config, limits nn.Limits) (*Runner, *cluster.Cluster) {
	cfg.Timeout = time.Minute
	for _, w := range s.workers {
		cfg.Join = append(cfg.Join, w.Address().String())
	}
	c, err := cluster.Join(s.Context(), cfg)
	check(s.T, err)
	m, err := models.Open(s.path, models.Options{})
	check(s.T, err)
	m.Sampling = modelfile.Sampling{Temperature: new(0.0)}
	r, err := New(m, Options{Limits: limits, Queue: 1})
	check(s.T, err)
	s.Cleanup(func() { r.Close(); _ = c.Close() })
	return r, c
}

func (s twoServers) stats() (all []worker.Stats) {
	for _, w := range s.workers {
		all = append(all, w.Stats())
	}
	return all
}

func brought(s worker.Stats) int64 { return s.FromFiles + s.FromCache + s.FromNetwork }

func TestASecondServerIsCutAlikeAndFitsWhereTheWeightsFitOnce(t *testing.T) {
	spec := synth.Tiny("llama")
	spec.Layers, spec.Width, spec.FeedForward = 8, 256, 1024 // 24 MiB and more
	for _, parallel := range []split.Parallel{split.Layers, split.Tensor} {
		s, limits := newTwoServers(t, spec, 2, 22<<20), nn.Limits{Context: 128, Batch: 8}
		first, firstCluster := s.server(cluster.Config{Parallel: parallel}, limits)
		check(t, first.Load(t.Context(), firstCluster))
		want, one := texts(t, first, Request{MaxTokens: 4}), s.stats()
		limits.Context = 64
		second, c := s.server(cluster.Config{}, limits)
		check(t, second.Load(t.Context(), c))
		for i, two := range s.stats() {
			if 4*two.UsedBytes > 5*one[i].UsedBytes || brought(two) != brought(one[i]) {
				t.Errorf("by %v, worker %d has %+v for one server and %+v for two", parallel, i, one[i], two)
			}
		}
		check(t, firstCluster.Close())
		if got := texts(t, second, Request{MaxTokens: 4}); !slices.Equal(got, want) || brought(s.stats()[0]) != brought(one[0]) {
			t.Errorf("by %v, the second server says %q after the first has gone, want %q with no reload", parallel, got, want)
		}
	}
}

func TestTwoServersThatStartTogetherStayWithinAQuarterMoreByDefault(t *testing.T) {
	spec := synth.Tiny("llama")
	spec.Context = 1 << 17
	s, limits := newTwoServers(t, spec, 1, 1<<30), nn.Limits{Batch: 8}
	alone, c := s.server(cluster.Config{}, limits)
	check(t, alone.Load(t.Context(), c))
	one := s.stats()[0]
	alone.Close()
	var loads errgroup.Group
	for range 2 {
		r, c := s.server(cluster.Config{}, limits)
		loads.Go(func() error { return r.Load(t.Context(), c) })
	}
	check(t, loads.Wait())
	if two := s.stats()[0]; 4*two.UsedBytes > 5*one.UsedBytes || brought(two) != 2*brought(one) {
		t.Errorf("the worker has %+v for one server and %+v for two", one, two)
	}
}
