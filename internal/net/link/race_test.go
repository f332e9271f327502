package link_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var key = rpc.NewKey()

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startWorker(t *testing.T) string {
	w, err := worker.Start(t.Context(), worker.Config{
		Name: "w", Listen: "127.0.0.1:0", Key: key, Private: true,
		Devices: []worker.Opener{func() (devices.Device, error) { return cpu.New(cpu.Options{Threads: 1}) }},
	})
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	return w.Address().String()
}

// deadAddress takes packets and answers none.
func deadAddress(t *testing.T) string {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	return socket.LocalAddr().String()
}

func TestARacePassesOverDeadAddressesAndOtherWorkers(t *testing.T) {
	wanted, stranger, dead := startWorker(t), startWorker(t), deadAddress(t)
	to := link.Target{Address: dead, Name: wanted, Others: []string{stranger, deadAddress(t), wanted}}
	for _, connect := range []func(context.Context, rpc.Key) (*rpc.Conn, error){to.Fastest, to.Any} {
		conn, err := connect(t.Context(), key)
		must(t, err)
		if got := conn.RemoteAddr().String(); got != wanted {
			t.Errorf("reached %s, want %s", got, wanted)
		}
		_, err = protocol.Call(t.Context(), conn, protocol.Request{Inspect: &struct{}{}})
		must(t, err)
		conn.Close()
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	to.Others = []string{stranger}
	if _, err := to.Fastest(ctx, key); !errors.Is(err, rpc.ErrNoAnswer) {
		t.Errorf("with only another worker to reach, got %v", err)
	}
}

func TestAWorkerRefusesALongRace(t *testing.T) {
	conn, err := rpc.Dial(t.Context(), startWorker(t), key)
	must(t, err)
	defer conn.Close()
	for _, size := range []int64{-1, protocol.MaxRaceBytes + 1} {
		if _, err := protocol.Call(t.Context(), conn, protocol.Request{Race: &protocol.Race{Size: size}}); err == nil || !strings.Contains(err.Error(), "at most") {
			t.Errorf("%d bytes: got %v", size, err)
		}
	}
}
