package protocol

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/rpc"
)

func frame[T any](message T) []byte {
	encoded, err := rpc.Append(nil, &message)
	if err != nil {
		panic(err)
	}
	return encoded
}

func acrossTheWire(err error) error {
	_, err = Await(bytes.NewReader(frame(Response{Error: Report(err)})))
	return err
}

func TestErrorsKeepTheirWordsAndIdentityAcrossTheWire(t *testing.T) {
	for code, sent := range codes {
		got := acrossTheWire(fmt.Errorf("cpu: %w", sent))
		if got.Error() != "cpu: "+sent.Error() {
			t.Errorf("%s: got %v", code, got)
		}
		for other, known := range codes {
			if errors.Is(got, known) != (other == code) {
				t.Errorf("%s is confused with %s", code, other)
			}
		}
	}
	if err := acrossTheWire(nil); err != nil {
		t.Errorf("no error became %v", err)
	}
	if errors.Is(&Error{Codes: []string{"from a later release"}}, ErrCapacity) {
		t.Error("an unknown code matches")
	}
}

func TestAnErrorOfAnyLengthFitsAFrame(t *testing.T) {
	got := acrossTheWire(fmt.Errorf("%w: %s", ErrCapacity, strings.Repeat("x", rpc.MaxFrame)))
	if !errors.Is(got, ErrCapacity) || len(got.Error()) != 4096 {
		t.Errorf("got %d bytes: %.100v", len(got.Error()), got)
	}
}

// writes records the size of each write.
type writes struct {
	bytes.Buffer
	sizes []int
	err   error
}

func (w *writes) Write(p []byte) (int, error) {
	if w.err != nil {
		return 0, w.err
	}
	w.sizes = append(w.sizes, len(p))
	return w.Buffer.Write(p)
}

func TestSmallParcelsShareAWriteAndAllArriveInOrder(t *testing.T) {
	var wire writes
	out, large := NewOutbox(&wire), bytes.Repeat([]byte{7}, smallTensor+1)
	start := Parcel{Kind: Start, Run: 3, Params: []int64{5}}
	err := errors.Join(out.Add(start, nil), out.Send(Parcel{Kind: Tensor, Name: "small"}, []byte("abc")))
	if err != nil || len(wire.sizes) != 1 {
		t.Fatalf("writes of %v bytes, %v", wire.sizes, err)
	}
	if err := errors.Join(out.Add(Parcel{Kind: Tensor, Name: "large"}, large), out.Add(Parcel{Kind: Ping}, nil), out.Flush()); err != nil {
		t.Fatal(err)
	}
	in := NewInbox(&wire)
	if got, err := in.Next(); err != nil || !reflect.DeepEqual(got, start) {
		t.Fatalf("got %+v, %v", got, err)
	}
	small, _ := in.Next()
	if err := in.Skip(small); err != nil || small.Size != 3 {
		t.Fatalf("got %+v, %v", small, err)
	}
	next, _ := in.Next()
	if got, err := in.Bytes(next); err != nil || !bytes.Equal(got, large) {
		t.Fatalf("got %d bytes, %v", len(got), err)
	}
	if last, err := in.Next(); err != nil || last.Kind != Ping {
		t.Fatalf("got %+v, %v", last, err)
	}
}

func TestAnOutboxKeepsFailingAfterALostWrite(t *testing.T) {
	wire := writes{err: io.ErrClosedPipe}
	out := NewOutbox(&wire)
	first := out.Send(Parcel{Kind: Ping}, nil)
	wire.err = nil
	if second := out.Send(Parcel{Kind: Ping}, nil); !errors.Is(first, io.ErrClosedPipe) || !errors.Is(second, io.ErrClosedPipe) || wire.Len() > 0 {
		t.Errorf("got %v, then %v", first, second)
	}
}

func TestCopyMovesExactlyItsSize(t *testing.T) {
	data := bytes.Repeat([]byte("seven b"), chunkSize/2)
	var got bytes.Buffer
	if err := Copy(&got, bytes.NewReader(data), int64(len(data)-1)); err != nil || !bytes.Equal(got.Bytes(), data[:len(data)-1]) {
		t.Errorf("got %d bytes, %v", got.Len(), err)
	}
	for _, have := range []int{0, 1, chunkSize} {
		if err := Copy(io.Discard, bytes.NewReader(data[:have]), chunkSize+1); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("with only %d bytes: got %v", have, err)
		}
	}
}

func TestTheWatchdogBarksOnlyAfterSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Watchdog
		barked := make(chan error, 1)
		go func() { barked <- w.Watch(t.Context(), time.Second) }()
		for range 10 {
			time.Sleep(930 * time.Millisecond)
			w.Heard()
		}
		silence := time.Now()
		if err := <-barked; !errors.Is(err, ErrSilent) || time.Since(silence) < time.Second || time.Since(silence) > time.Second+BeatInterval {
			t.Errorf("got %v after %s", err, time.Since(silence))
		}
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(ErrDraining)
		if err := w.Watch(ctx, time.Second); !errors.Is(err, ErrDraining) {
			t.Errorf("got %v", err)
		}
	})
}

// receiveTwice checks that whatever is accepted can be sent on, and read again.
func receiveTwice[T any](t *testing.T, data []byte) {
	var first, second T
	if rpc.Receive(bytes.NewReader(data), &first) != nil {
		return
	}
	if err := rpc.Receive(bytes.NewReader(frame(first)), &second); err != nil {
		t.Fatalf("%+v: %v", first, err)
	}
}

func FuzzFrames(f *testing.F) {
	part := Part{Device: "cpu", Graph: []byte{1}, Placed: map[string]Placement{"w": {Handle: 1, Offset: 32}}}
	info := devices.Info{Name: "cpu", Ops: map[graph.Op][]graph.Type{graph.OpAdd: {graph.F32}}}
	for _, seed := range [][]byte{
		frame(Request{Version: Version, Hello: &Hello{}, Gossip: &struct{}{}, Free: &Free{Handles: []Handle{1}}}),
		frame(Request{Alloc: &Alloc{Handle: 1, Device: "cpu", Size: 4, Weight: &Weight{Path: "m.gguf"}}, Read: &Range{Size: 1}}),
		frame(Request{Prepare: &Prepare{Parts: []Part{part}, Routes: map[string][]int{"y": {Coordinator}}}}),
		frame(Response{Error: Report(ErrLink), Welcome: &Welcome{}, Status: &Status{Members: []string{"a"}}, Devices: []Device{{Info: info}}}),
		frame(Parcel{Kind: Done, Params: []int64{1}, Error: Report(ErrLink)}),
		frame(Links{Addresses: []string{"a"}, Patience: time.Second}),
	} {
		f.Add(seed, false)
		f.Add(seed[4:], true)
	}
	f.Fuzz(func(t *testing.T, data []byte, addLength bool) {
		if n := len(data); addLength {
			data = append([]byte{byte(n), byte(n >> 8), byte(n >> 16), 0}, data...)
		}
		receiveTwice[Request](t, data)
		receiveTwice[Response](t, data)
		receiveTwice[Parcel](t, data)
		receiveTwice[Links](t, data)
	})
}
