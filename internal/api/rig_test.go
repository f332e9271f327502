package api_test

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"flag"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"go.uber.org/goleak"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/api/keys"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	goleak.VerifyTestMain(m)
}

// patience keeps a busy machine from failing a test.
const patience = time.Minute

const (
	chatPath  = "/v1/chat/completions"
	textPath  = "/v1/completions"
	embedPath = "/v1/embeddings"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came to pass that %s", what)
		}
	}
}

// gate holds up or fails the runs on a worker in this process.
type gate struct {
	passes atomic.Int64 // runs that may still begin
	broken atomic.Bool
}

func (g *gate) open() { g.passes.Store(1 << 60) }

type gatedDevice struct {
	devices.Device
	gate *gate
}

func (d gatedDevice) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	p, err := d.Device.Prepare(g, placed)
	return gatedProgram{p, d.gate}, err
}

type gatedProgram struct {
	devices.Program
	gate *gate
}

func (p gatedProgram) Compute(ctx context.Context, params []int64, ports devices.Ports) error {
	for p.gate.passes.Load() <= 0 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	if p.gate.passes.Add(-1); p.gate.broken.Load() {
		return errors.New("the device is broken")
	}
	return p.Program.Compute(ctx, params, ports)
}

// setup says how a rig differs from the usual one.
type setup struct {
	api.Config
	memory int64  // of each worker
	key    string // the server's one API key
}

// rig is a server on two workers, with the models "chat" and "embed".
type rig struct {
	testing.TB
	url    string
	key    string
	client *http.Client
	// gate and kill act on the second worker.
	gate *gate
	kill func()
	stop func()
}

func tinyModel(t testing.TB, id, architecture string) api.Model {
	t.Helper()
	spec, path := synth.Tiny(architecture), filepath.Join(t.TempDir(), "model.gguf")
	spec.Layers = 4
	must(t, spec.WriteFile(path))
	return api.Model{ID: id, Open: func(context.Context) (*models.Model, error) { return models.Open(path, models.Options{}) }}
}

func newRig(t testing.TB, s setup) *rig {
	t.Helper()
	r := &rig{TB: t, key: s.key, client: &http.Client{Transport: new(http.Transport)}}
	t.Cleanup(r.client.CloseIdleConnections)
	if s.key != "" {
		var err error
		s.Keys, err = keys.Bare(s.key, anyKey)
		must(t, err)
	}
	if s.Cluster == nil {
		s.Cluster = r.startWorkers(s.memory)
	}
	if s.Models == nil {
		s.Models = []api.Model{tinyModel(t, "chat", "llama"), tinyModel(t, "embed", "bert")}
	}
	s.Logger = slog.New(slog.DiscardHandler)
	s.Loading.Limits.Sequences = cmp.Or(s.Loading.Limits.Sequences, 16)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r.url = "http://" + listener.Addr().String()
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := api.Serve(ctx, listener, s.Config); err != nil {
			t.Error(err)
		}
	})
	r.stop = func() { cancel(); serving.Wait() }
	t.Cleanup(r.stop)
	r.ok("/healthz", "")
	return r
}

func (r *rig) startWorkers(memory int64) *cluster.Cluster {
	cfg := cluster.Config{Spread: true, Timeout: patience}
	for i := range 2 {
		g := new(gate)
		g.open()
		open := func() (devices.Device, error) {
			d, err := cpu.New(cpu.Options{Threads: 1})
			return gatedDevice{d, g}, err
		}
		w, err := worker.Start(context.Background(), worker.Config{
			Name: "w" + strconv.Itoa(i), Listen: "127.0.0.1:0", Private: true, Devices: []worker.Opener{open}, Memory: memory, LeaseTimeout: patience,
		})
		must(r.TB, err)
		r.gate, r.kill = g, func() { _ = w.Close() }
		r.Cleanup(r.kill)
		cfg.Join = append(cfg.Join, w.Address().String())
	}
	c, err := cluster.Join(r.Context(), cfg)
	must(r.TB, err)
	r.Cleanup(func() { _ = c.Close() })
	return c
}

// request is a POST if it has a body. The headers are names and values in turn.
func (r *rig) request(path, body string, headers ...string) *http.Request {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(r.Context(), method, r.url+path, strings.NewReader(body))
	must(r.TB, err)
	if r.key != "" {
		request.Header.Set("Authorization", "Bearer "+r.key)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	return request
}

type response struct {
	gjson.Result
	status int
	header http.Header
	text   string
}

func (r *rig) do(request *http.Request) response {
	r.Helper()
	got, err := r.client.Do(request)
	must(r.TB, err)
	defer got.Body.Close()
	text, err := io.ReadAll(got.Body)
	must(r.TB, err)
	return response{gjson.ParseBytes(text), got.StatusCode, got.Header, string(text)}
}

func (r *rig) call(path, body string, headers ...string) response {
	r.Helper()
	return r.do(r.request(path, body, headers...))
}

func (r *rig) ok(path, body string) response {
	r.Helper()
	got := r.call(path, body)
	if got.status != http.StatusOK {
		r.Fatalf("%s %s: %d %s", path, body, got.status, got.text)
	}
	return got
}

// model is a field of the status of the model at that index.
func (r *rig) model(index int, field string) gjson.Result {
	return r.ok("/status", "").Get("models." + strconv.Itoa(index) + "." + field)
}

// eventStream reads server-sent events.
type eventStream struct {
	io.Closer
	lines *bufio.Scanner
	done  bool // it ended with [DONE]
}

func (r *rig) stream(path, body string) *eventStream {
	r.Helper()
	got, err := r.client.Do(r.request(path, body))
	must(r.TB, err)
	r.Cleanup(func() { _ = got.Body.Close() })
	if got.StatusCode != http.StatusOK || !strings.HasPrefix(got.Header.Get("Content-Type"), "text/event-stream") {
		text, _ := io.ReadAll(got.Body)
		r.Fatalf("%s: %s %s", body, got.Status, text)
	}
	return &eventStream{Closer: got.Body, lines: bufio.NewScanner(got.Body)}
}

func (s *eventStream) next() (gjson.Result, bool) {
	for s.lines.Scan() {
		if data, ok := strings.CutPrefix(s.lines.Text(), "data: "); ok {
			s.done = data == "[DONE]"
			return gjson.Parse(data), !s.done
		}
	}
	return gjson.Result{}, false
}

// rest joins a field of the remaining events.
func (s *eventStream) rest(field string) string {
	var text strings.Builder
	for event, ok := s.next(); ok; event, ok = s.next() {
		text.WriteString(event.Get(field).String())
	}
	return text.String()
}

// greedy is the body of a text completion, with more fields.
func greedy(tokens int, more ...string) string {
	return `{` + strings.Join(append(more, `"prompt":"the rain in spain","temperature":0,"max_tokens":`+strconv.Itoa(tokens)), ",") + `}`
}

const streamed = `"stream":true`
