package gateway

import (
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/ggml/wire"
)

func TestAnIdleClientKeepsItsPlaceUntilANewOneNeedsIt(t *testing.T) {
	t.Parallel()
	l := newLabOf(t, &Gateway{Version: wire.V4, idleAfter: time.Millisecond})
	var clients []*client
	var tensors []*wire.Tensor
	arrive := func() {
		c := l.connect()
		x := c.set(c.tensor(c.alloc(0, 64), f32, 1), float32(len(clients)))
		c.expect(x, float32(len(clients)))
		clients, tensors = append(clients, c), append(tensors, x)
	}
	for range maxClients - 1 {
		arrive()
	}
	empty := l.connect()
	_, err := empty.Memory(0)
	must(t, err)

	l.connect().conn.Close() // as a client of another version does
	l.awaitLog("so it speaks another")
	if strings.Contains(l.logged(), "idle") {
		t.Fatalf("a place was taken that nobody needed:\n%s", l.logged())
	}
	arrive()
	empty.expectEnded()
	clients[0].expect(tensors[0], 0) // so the second has now been silent longest
	arrive()
	clients[1].expectEnded()
	for i, c := range clients {
		if i != 1 {
			c.expect(tensors[i], float32(i))
		}
	}
}
