package doctor

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
)

var testKey = rpc.NewKey()

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start starts a worker on loopback, and returns its address.
func start(t *testing.T, cfg worker.Config) string {
	t.Helper()
	var err error
	cfg.Listen, cfg.Key = "127.0.0.1:0", testKey
	cfg.Devices, err = worker.Offer([]string{"cpu"}, 1, slog.New(slog.DiscardHandler))
	must(t, err)
	w, err := worker.Start(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	return w.Address().String()
}

func TestOneSeedLeadsToEveryWorkerAndOrderedPair(t *testing.T) {
	first := start(t, worker.Config{Name: "twin"})
	second := start(t, worker.Config{Name: "twin", Join: []string{first}})
	report, err := Examine(t.Context(), []string{second, second}, testKey)
	must(t, err)
	var pairs []string
	for _, l := range report.Links {
		if pairs = append(pairs, l.From+">"+l.To); l.Error != "" || l.Bandwidth <= 0 {
			t.Errorf("not measured: %+v", l)
		}
	}
	want := strings.ReplaceAll("(coordinator)>twin (coordinator)>OTHER twin>OTHER OTHER>twin", "OTHER", "twin@"+first)
	if got := strings.Join(pairs, " "); got != want || !report.OK {
		t.Fatalf("measured %s, want %s; found %+v", got, want, report.Findings)
	}
	if w := report.Workers[0]; w.ReceiveBuffer <= 0 || w.SendBuffer <= 0 || w.CPUTier == "" {
		t.Errorf("described as %+v", w)
	}
}

func TestAWrongKeyIsBroken(t *testing.T) {
	report, err := Examine(t.Context(), []string{start(t, worker.Config{Name: "attic", Private: true})}, rpc.NewKey())
	must(t, err)
	if report.OK || len(report.Findings) != 1 || report.Findings[0].Kind != "key" {
		t.Errorf("found %+v", report)
	}
}

func TestAnInterruptedExaminationIsAnError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Examine(ctx, []string{start(t, worker.Config{Name: "attic", Private: true})}, testKey); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAWorkerProbesOnlyMembersOfItsCluster(t *testing.T) {
	member, private := start(t, worker.Config{Name: "attic"}), start(t, worker.Config{Name: "shed", Private: true})
	e := &examination{key: testKey}
	byName := strings.Replace(member, "127.0.0.1", "localhost", 1)
	for _, c := range [][2]string{{member, private}, {member, byName}, {member, ""}, {private, byName}} {
		_, _, err := e.call(t.Context(), link.Target{Address: c[0]}, protocol.Request{Probe: &protocol.Probe{Target: c[1]}}, time.Minute)
		if err == nil || !strings.Contains(err.Error(), "is not a member") {
			t.Errorf("%s was asked to probe %q: %v", c[0], c[1], err)
		}
	}
}

func TestAWorkerStopsReadingAnEndlessProbe(t *testing.T) {
	conn, err := link.Dial(t.Context(), link.Target{Address: start(t, worker.Config{Name: "attic", Private: true})}, testKey)
	must(t, err)
	defer conn.Close()
	s, release, err := protocol.Open(t.Context(), conn, protocol.Request{Echo: &protocol.Echo{}})
	must(t, err)
	defer release()
	const limitAndWindow = 80 << 20
	if sent, err := io.Copy(s, io.LimitReader(zeros{}, 2*limitAndWindow)); err == nil || sent > limitAndWindow {
		t.Errorf("it took %d bytes: %v", sent, err)
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
