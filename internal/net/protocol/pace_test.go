package protocol

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"
)

func TestAPacerKeepsALinksQueueShortAndTheLinkBusy(t *testing.T) {
	for name, link := range map[string]struct {
		bytesPerSecond float64
		roundTrip      time.Duration
		busy           float64
	}{
		"gigabit":   {125e6, 200 * time.Microsecond, 0.99},
		"Wi-Fi":     {5e6, 4 * time.Millisecond, 0.9},
		"a far VPN": {2e6, 80 * time.Millisecond, 0.49},
	} {
		p := NewPacer(link.roundTrip)
		var sending time.Duration
		for range 12 {
			sending = time.Duration(float64(p.Piece()) / link.bytesPerSecond * float64(time.Second))
			if sending > max(maxQueueing, link.roundTrip) {
				t.Errorf("%s: a piece fills the queue for %s", name, sending)
			}
			p.Took(link.roundTrip + sending)
		}
		if busy := sending.Seconds() / (sending + link.roundTrip).Seconds(); busy < link.busy {
			t.Errorf("%s is busy for %.3f of the time", name, busy)
		}
	}
}

func TestAPacedCopyArrivesWholeHoweverItIsWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	want := make([]byte, 300_000)
	for i := range want {
		want[i] = byte(random.Uint32())
	}
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		w := &PacedWriter{Stream: far}
		for rest := want; len(rest) > 0; {
			n, err := w.Write(rest[:min(len(rest), 1+random.IntN(9000))])
			if rest = rest[n:]; err != nil {
				return
			}
		}
	}()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(&PacedReader{Stream: near, Pacer: NewPacer(0)}, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the copy differs, or failed: %v", err)
	}
}
