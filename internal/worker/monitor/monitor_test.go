package monitor

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
)

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T) (*worker.Worker, *Server) {
	t.Helper()
	offered, err := worker.Offer([]string{"cpu"}, 1, quiet)
	must(t, err)
	w, err := worker.Start(t.Context(), worker.Config{Name: "attic", Listen: "127.0.0.1:0", Devices: offered, Memory: 65536})
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	s, err := Listen(t.Context(), "127.0.0.1:0", rpc.Key{}, quiet)
	must(t, err)
	s.Serve(w)
	t.Cleanup(s.Close)
	return w, s
}

func metrics(t *testing.T, s *Server) string {
	t.Helper()
	response, err := http.Get("http://" + s.Address() + MetricsPath)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return string(text)
}

func TestADrainingWorkerIsAliveButNotReady(t *testing.T) {
	w, s := start(t)
	must(t, Check(t.Context(), s.Address(), ReadyPath))
	w.Drain(t.Context())
	must(t, Check(t.Context(), s.Address(), HealthPath))
	if err := Check(t.Context(), s.Address(), ReadyPath); err == nil || !strings.Contains(err.Error(), "503") {
		t.Errorf("readiness while draining: %v", err)
	}
	if !strings.Contains(metrics(t, s), "\nweft_draining 1\n") {
		t.Error("the metrics do not show the drain")
	}
}

func TestCheckTakesAllInterfacesToMeanThisMachine(t *testing.T) {
	_, s := start(t)
	_, port, _ := net.SplitHostPort(s.Address())
	for _, host := range []string{"", "0.0.0.0", "[::]"} {
		must(t, Check(t.Context(), host+":"+port, HealthPath))
	}
	s.Close()
	if Check(t.Context(), ":"+port, HealthPath) == nil {
		t.Error("a closed port passed")
	}
}

func TestMetricsFollowWhatAClientHolds(t *testing.T) {
	w, s := start(t)
	conn, err := rpc.Dial(t.Context(), w.Address().String(), rpc.Key{})
	must(t, err)
	defer conn.Close()
	lease, release, err := protocol.Open(t.Context(), conn, protocol.Request{Hello: &protocol.Hello{}})
	must(t, err)
	defer release()
	hello, err := protocol.Await(lease)
	must(t, err)
	_, err = protocol.Call(t.Context(), conn, protocol.Request{Lease: hello.Welcome.Lease, Alloc: &protocol.Alloc{Handle: 1, Device: "cpu", Size: 16384}})
	must(t, err)
	text := metrics(t, s)
	for _, line := range []string{
		"weft_clients 1", "weft_connections 1", "weft_buffers 1", "weft_members 1", "weft_draining 0", "weft_memory_used_bytes 16384",
		`weft_device_memory_bytes{device="cpu"} 65536`, `weft_device_memory_free_bytes{device="cpu"} 49152`,
	} {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("no line %q in:\n%s", line, text[max(0, strings.Index(text, "weft_")):])
		}
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	_, s := start(t)
	page, err := os.ReadFile("../../../docs/reference/deploy.md")
	must(t, err)
	served := regexp.MustCompile(`# TYPE (weft_\w+)`).FindAllStringSubmatch(metrics(t, s), -1)
	for _, match := range served {
		if !strings.Contains(string(page), "`"+match[1]+"`") {
			t.Errorf("%s is not in docs/reference/deploy.md", match[1])
		}
	}
	if documented := strings.Count(string(page), "`weft_"); documented != len(served) {
		t.Errorf("%d metrics are documented and %d served", documented, len(served))
	}
}

func TestListenRefusesBadAddresses(t *testing.T) {
	if _, err := Listen(t.Context(), ":0", rpc.Key{}, quiet); !errors.Is(err, rpc.ErrNeedsKey) {
		t.Errorf("all interfaces without a key: %v", err)
	}
	if _, err := Listen(t.Context(), "7421", rpc.Key{}, quiet); err == nil || !strings.Contains(err.Error(), "host:port") {
		t.Errorf("a bare port: %v", err)
	}
}
