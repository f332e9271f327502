package rpc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
)

func prefix(length uint32) []byte { return binary.LittleEndian.AppendUint32(nil, length) }

func TestFramesComeBackHoweverTheBytesArrive(t *testing.T) {
	messages := []string{"", "short", strings.Repeat("long", 100_000)}
	var wire bytes.Buffer
	for _, m := range messages {
		if err := Send(&wire, &m); err != nil {
			t.Fatal(err)
		}
	}
	wire.WriteString("raw")
	for _, want := range messages {
		var got string
		if err := Receive(iotest.HalfReader(&wire), &got); err != nil || got != want {
			t.Fatalf("got %.20q, %v", got, err)
		}
	}
	if wire.String() != "raw" {
		t.Errorf("what follows the frames is now %q", &wire)
	}
}

func TestOnlyAnEndBetweenFramesIsEOF(t *testing.T) {
	frame := must(Append(nil, new("message")))
	for length := range frame {
		err := Receive(bytes.NewReader(frame[:length]), new(string))
		if want := map[bool]error{true: io.EOF, false: io.ErrUnexpectedEOF}[length == 0]; !errors.Is(err, want) {
			t.Errorf("%d bytes: got %v, want %v", length, err, want)
		}
	}
	if err := Receive(bytes.NewReader(prefix(0)), new(string)); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("an empty frame: got %v", err)
	}
}

func TestAFrameMayBeAsLongAsTheLimitAndNoLonger(t *testing.T) {
	const header = 5
	body := make([]byte, MaxFrame-header+1)
	if kept, err := Append([]byte("earlier"), &body); !errors.Is(err, ErrFrameTooLarge) || string(kept) != "earlier" {
		t.Errorf("got %.20q, %v", kept, err)
	}
	var got []byte
	if err := Receive(bytes.NewReader(must(Append(nil, new(body[1:])))), &got); err != nil || len(got) != MaxFrame-header {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestAClaimedLengthCostsNoMemory(t *testing.T) {
	for length, want := range map[uint32]error{MaxFrame: io.ErrUnexpectedEOF, MaxFrame + 1: ErrFrameTooLarge, 1<<32 - 1: ErrFrameTooLarge} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := Receive(bytes.NewReader(append(prefix(length), 1)), new(string))
		runtime.ReadMemStats(&after)
		if spent := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, want) || spent > 1<<20 {
			t.Errorf("%d bytes: got %v, having allocated %d", length, err, spent)
		}
	}
}

func TestAFrameWithTooManyValuesIsRefused(t *testing.T) {
	frame := must(Append(nil, new(make([]int, maxFrameEntries+1))))
	if err := Receive(bytes.NewReader(frame), new([]int)); err == nil || !strings.Contains(err.Error(), "too many") {
		t.Errorf("got %v", err)
	}
}
