package worker

import (
	"bytes"
	"io"
	"sync"
	"testing"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/store"
	"github.com/weft/weft/rpc"
)

// stallingPeer answers one Fetch with start, and then sends nothing more.
func stallingPeer(t *testing.T, start []byte) (address string) {
	listener := must(rpc.Listen(t.Context(), "127.0.0.1:0", rpc.Key{}))
	var serving sync.WaitGroup
	serving.Go(func() {
		conn, err := listener.Accept(t.Context())
		if err != nil {
			return
		}
		defer conn.Close()
		if s, err := conn.Accept(t.Context()); err == nil && respond(s, protocol.Response{}) == nil {
			_, _ = s.Write(start)
			_, _ = io.Copy(io.Discard, s)
		}
	})
	t.Cleanup(func() { check(listener.Close()); serving.Wait() })
	return listener.Addr().String()
}

func TestAStoppedFetchGoesOnFromTheClient(t *testing.T) {
	const size, stallsAt = 1 << 20, 512 << 10
	data := bytes.Repeat([]byte("weft"), size/4)
	c := startWorker(t, Config{Private: true, Cache: must(store.Open(t.TempDir(), 1<<30))}).client(t)
	weight := weightOf(data)
	weight.From = stallingPeer(t, data[:stallsAt])
	s := c.open(protocol.Request{Alloc: &protocol.Alloc{Handle: 1, Device: "cpu", Size: size, Weight: weight}})
	defer s.Close()
	response := must(protocol.Await(s))
	for ; response.Fetching != nil; response = must(protocol.Await(s)) {
		check(rpc.Send(s, &protocol.Verdict{Stop: response.Fetching.Bytes == stallsAt && response.Fetching.Idle >= protocol.BeatInterval}))
	}
	if response.Have != stallsAt {
		t.Fatalf("the worker has %d bytes", response.Have)
	}
	must(s.Write(data[stallsAt:]))
	if err := await(s); err != nil || !bytes.Equal(must(c.read(1, 0, size)), data) {
		t.Errorf("the weight did not arrive whole: %v", err)
	}
}

func TestWeightsAreFetchedOnlyFromMembers(t *testing.T) {
	outsider := startWorker(t, Config{Private: true, Cache: must(store.Open(t.TempDir(), 1<<30))})
	weight := weightOf(table)
	must(outsider.client(t).load(1, weight, table))
	weight.From = outsider.Address().String()
	if found := must(startWorker(t, Config{}).client(t).load(1, weight, table)); found != 0 {
		t.Errorf("%d bytes were fetched", found)
	}
}
