package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
)

// tape is a connection whose other end has said all that it will.
type tape struct {
	io.Reader
	bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error) { return t.Reader.Read(p) }

func playing(data []byte) *tape { return &tape{Reader: bytes.NewReader(data)} }

func frame(body []byte) []byte { return append(wire.AppendUint64(nil, uint64(len(body))), body...) }

func request(c Command, body []byte) []byte { return append([]byte{byte(c)}, frame(body)...) }

func TestMessagesHaveTheSizesOfGGMLsStructs(t *testing.T) {
	for want, got := range map[int]int{
		296: binary.Size(Tensor{}), 24: binary.Size(Hello{}), 28: binary.Size(Welcome{}), 12: binary.Size(Alloc{}),
		9: binary.Size(Clear{}), 304: binary.Size(Set{}), 312: binary.Size(Get{}), 313: binary.Size(Memset{}),
		592: binary.Size(Copy{}), 3260: binary.Size(AllocSize{}),
	} {
		if got != want {
			t.Errorf("a message has %d bytes, want %d", got, want)
		}
	}
}

func TestEachVersionNumbersItsOwnOps(t *testing.T) {
	if len(V4.ops) != 96 || len(V5.ops) != 101 {
		t.Errorf("%d and %d ops, want 96 and 101", len(V4.ops), len(V5.ops))
	}
	for v, code := range map[*Version]uint32{V4: 95, V5: 100, V7: 100} {
		var x Tensor
		if !v.SetFunction(&x, "SWIGLU") || x.Op != code || x.Params[0] != 2 || v.Function(&x) != "SWIGLU" {
			t.Errorf("%s: SWIGLU is op %d with the parameter %d", v, x.Op, x.Params[0])
		}
	}
	if _, ok := V4.Code("COL2IM_1D"); ok || V4.Has(CmdMemset) || !V5.Has(CmdMemset) {
		t.Error("version 4 has what only 5 should")
	}
	if x := new(Tensor); V5.SetFunction(x, "SWIGLU_CLAMP") || !V7.SetFunction(x, "SWIGLU_CLAMP") || x.Params[0] != 6 {
		t.Error("SWIGLU_CLAMP is not function 6 of version 7 alone")
	}
	if got := V4.Op(96); got != "op number 96" {
		t.Errorf("an unknown op is named %q", got)
	}
}

func TestEachVersionFramesItsOwnRequestsAndReplies(t *testing.T) {
	x := Dense(I64, 1)
	for v, want := range map[*Version]struct{ flags, freed []byte }{V4: {nil, frame(nil)}, V5: {nil, frame(nil)}, V7: {[]byte{0}, nil}} {
		requests := slices.Concat(
			request(CmdHello, encode(nil, Hello{})),
			request(CmdSet, slices.Concat(encode(nil, x), want.flags, encode(nil, uint64(3)), []byte("data"))),
			request(CmdFree, encode(nil, uint64(9))))
		replies := slices.Concat(frame(encode(nil, Welcome{Major: v.Major, Minor: v.Minor})), want.freed)

		server := playing(replies)
		c, err := Greet(server)
		if err == nil {
			err = errors.Join(c.Set(Set{x, 3}, []byte("data")), c.Free(9))
		}
		if err != nil || !bytes.Equal(server.Bytes(), requests) {
			t.Errorf("%s: the client sent other bytes: %v", v, err)
		}

		client := playing(requests)
		s, err := Accept(client, v)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = s.Next() // a failure shows below
		set, _ := Receive[Set](s)
		data, _ := s.Bytes(s.Left())
		_, _ = s.Next()
		freed, _ := Receive[uint64](s)
		if err := Reply(s, struct{}{}); err != nil || set != (Set{x, 3}) || string(data) != "data" || freed != 9 || !bytes.Equal(client.Bytes(), replies) {
			t.Errorf("%s: the server read offset %d, %q and buffer %d, and sent %v: %v", v, set.Offset, data, freed, client.Bytes(), err)
		}
	}
}

func TestEveryTypeOfWeftHasGGMLsLayout(t *testing.T) {
	for _, ours := range graph.Types() {
		if ours == graph.F8_E4M3 { // weft's own
			continue
		}
		if got, want := types[Type(ours)], (typeTraits{ours.String(), ours.BlockLen(), ours.BlockBytes()}); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	if _, ok := Type(256).Weft(); ok {
		t.Error("type 256 passes for type 0")
	}
}

func TestAServerOfAnotherVersionIsRefusedNamingBothSides(t *testing.T) {
	for name, w := range map[string]Welcome{"6.0.0": {Major: 6}, "4.0.1": {Major: 4, Patch: 1}, "5.0.0": {Major: 5}} {
		_, err := Greet(playing(frame(encode(nil, w))))
		for _, want := range []string{name, "4.0.0", "5.1.0", "7.0.0"} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, which should name %s", err, want)
			}
		}
	}
}

func TestAnOldClientIsRefusedNamingBothSides(t *testing.T) {
	_, err := Accept(playing(request(CmdHello, nil)), V5)
	if err == nil || !strings.Contains(err.Error(), "version 3") || !strings.Contains(err.Error(), "5.1.0") {
		t.Errorf("got %v", err)
	}
}

func TestSpanCountsGapsAndRefusesOverflow(t *testing.T) {
	x := Dense(Type(graph.Q8_0), 64, 3)
	x.Strides[1] = 100
	if span, err := x.Span(); span != 268 || err != nil || x.Contiguous() {
		t.Errorf("got %d, %v", span, err)
	}
	for _, bad := range []Tensor{
		{Shape: [4]uint32{1 << 31, 1 << 31, 1 << 31, 1 << 31}},
		{Shape: [4]uint32{1, 1 << 31, 1, 1}, Strides: [4]uint32{4, 1 << 31}},
		{Type: Type(graph.Q8_0), Shape: [4]uint32{33, 1, 1, 1}},
		{Type: 4, Shape: [4]uint32{1, 1, 1, 1}},
	} {
		if span, err := bad.Span(); err == nil {
			t.Errorf("%s %v has the span %d", bad.Type, bad.Shape, span)
		}
	}
}

func FuzzDecodeGraph(f *testing.F) {
	f.Add((&Graph{Device: 1, Nodes: []uint64{7}, Tensors: []Tensor{Dense(I64, 3, 2)}}).Encode())
	f.Add([]byte("\x00\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, body []byte) {
		g, err := DecodeGraph(body)
		if err != nil {
			return
		}
		if again, err := DecodeGraph(g.Encode()); err != nil || !reflect.DeepEqual(again, g) || !bytes.Equal(g.Encode(), body) {
			t.Errorf("it does not encode as it came: %v", err)
		}
		for _, x := range g.Tensors {
			if span, err := x.Span(); err == nil && (span < 0 || span > graph.MaxTensorBytes) {
				t.Errorf("the span is %d", span)
			}
		}
	})
}
