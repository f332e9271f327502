package worker

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

func TestAWrongOrMissingKeyGetsNeitherComputeNorGossip(t *testing.T) {
	key := rpc.NewKey()
	w := startWorker(t, Config{Key: key})
	address := w.Address().String()
	join := func(key rpc.Key) (*Worker, error) {
		open := func() (devices.Device, error) { return cpu.New(cpu.Options{Threads: 1}) }
		return Start(t.Context(), Config{Name: "desk", Listen: "127.0.0.1:0", Join: []string{address}, Key: key, Memory: 1 << 20, Devices: []Opener{open}})
	}
	for name, wrong := range map[string]rpc.Key{"another key": rpc.NewKey(), "no key": {}} {
		if _, err := connect(address, wrong); !errors.Is(err, rpc.ErrWrongKey) {
			t.Errorf("a client with %s: got %v", name, err)
		}
		if _, err := join(wrong); !errors.Is(err, rpc.ErrWrongKey) {
			t.Errorf("a worker with %s: got %v", name, err)
		}
	}
	if members := w.Members().Members(); len(members) != 1 {
		t.Errorf("the members are %v", members)
	}
	friend := must(join(key))
	eventually(t, func() error {
		if members := w.Members().Members(); len(members) != 2 {
			return fmt.Errorf("with the right key, the members are %v", members)
		}
		return nil
	})
	check(errors.Join(friend.Close(), friend.Close()))
}

func TestAVersionMismatchNamesBothVersions(t *testing.T) {
	c := startWorker(t, Config{}).client(t)
	const later = protocol.Version + 41
	type laidOutAnew struct {
		Version int    `msgpack:"version"`
		Hello   string `msgpack:"hello"`
	}
	for _, request := range [][]byte{
		must(rpc.Append(nil, &protocol.Request{Version: later, Hello: &protocol.Hello{}})),
		must(rpc.Append(nil, &protocol.Request{Version: later, Gossip: &struct{}{}})),
		must(rpc.Append(nil, &laidOutAnew{later, "text"})),
	} {
		s := c.stream()
		must(s.Write(request))
		err := await(s)
		wantError(t, err, fmt.Sprintf("speaks version %d and its client version %d", protocol.Version, later))
		if !errors.Is(err, protocol.ErrVersion) {
			t.Errorf("got %v", err)
		}
	}
}

func TestAStreamThatIsNoRequestGetsAnError(t *testing.T) {
	c := startWorker(t, Config{}).client(t)
	for want, sent := range map[string]string{
		"over the limit of 32 MiB": "GET / HTTP/1.1\r\n",
		"malformed message":        "\x01\x00\x00\x00\xc1",
		"unexpected EOF":           "\x09\x00\x00\x00\x80",
		"too deeply nested":        "\x00\x01\x00\x00" + strings.Repeat("\x91", 256),
	} {
		s := c.stream()
		must(s.Write([]byte(sent)))
		_ = s.CloseWrite() // the worker may have stopped reading
		wantError(t, await(s), want)
	}
	wantError(t, c.call(protocol.Request{}), "asks for nothing")
	check(c.loadAndRun())
}
