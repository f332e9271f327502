package gateway

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/ggml/wire"
)

// layer is a node of each kind that a transformer with experts has, as ggml makes it.
func (s *sketch) layer(in *space) []*wire.Tensor {
	fresh := func(lengths ...int64) *wire.Tensor { return s.tensor(in, f32, lengths...) }
	x := s.op(fresh(2), "GET_ROWS", fresh(2, 2), s.tensor(in, i32, 1))
	normed := floatParams(s.op(fresh(2), "RMS_NORM", x), 1e-5)
	gained := s.op(fresh(2), "MUL", normed, fresh(2))
	product := s.op(fresh(2), "MUL_MAT", fresh(2, 2), gained)
	heads := s.op(s.view(product, 0, 2), "RESHAPE", product)
	turned := s.op(fresh(2), "ROPE", heads, s.tensor(in, i32, 1))
	turned.Params[1] = 2
	attended := floatParams(s.op(fresh(2), "FLASH_ATTN_EXT", turned, fresh(2, 2), fresh(2, 2), s.tensor(in, f16, 2)), 0.5)
	sorted := s.op(s.tensor(in, i32, 2), "ARGSORT", attended)
	sorted.Params[0] = 1
	activated := s.op(fresh(2), "GELU", attended)
	gated := s.op(fresh(2), "SWIGLU", activated, attended)
	return []*wire.Tensor{x, normed, gained, product, heads, turned, attended, sorted, activated, gated, s.op(fresh(2), "ADD", gated, x)}
}

// renumbered is a graph from a client that has count more ops, from the number at.
func renumbered(t *testing.T, request []byte, at, count uint32) *wire.Graph {
	g, err := wire.DecodeGraph(request)
	must(t, err)
	for i := range g.Tensors {
		if g.Tensors[i].Op >= at {
			g.Tensors[i].Op += count
		}
	}
	return g
}

func TestAModelsGraphIsRefusedWhereverItsClientAddsOps(t *testing.T) {
	b := newBench(t)
	for _, v := range wire.Versions() {
		s, to := sketch{version: v}, target{v, b.info, 16, (&session{buffers: b.buffers}).buffer}
		request := s.encode(0, s.layer(&space{1, 1 << 20})...)
		_, err := translate(renumbered(t, request, 1, 0), to)
		must(t, err)
		last, _ := v.Code("GLU")
		for at := uint32(1); at <= last; at++ {
			for count := uint32(1); count <= 8; count++ {
				if _, err := translate(renumbered(t, request, at, count), to); !errors.Is(err, wire.ErrNumbering) {
					t.Errorf("version %s with %d ops added at %d: got %v", v, count, at, err)
				}
			}
		}
	}
}

// Releases between 4.0.0 and 5.1.0 added ops, and still connect to a gateway of 4.0.0.
func TestNoOpOfALaterReleaseIsTakenForAnother(t *testing.T) {
	l, later := newLab(t, wire.V4), sketch{version: wire.V5}
	for _, function := range []wire.Op{"ARGSORT", "TOP_K", "FLASH_ATTN_EXT", "GELU", "SWIGLU"} {
		for _, added := range []uint32{1, 2, 5} {
			before := len(l.logged())
			c := l.connect()
			s := c.alloc(0, 1024)
			x := c.set(c.tensor(s, f32, 2, 2), 2, 1, 3, 4)
			y := c.op(c.tensor(s, f32, 2, 2), function, x)
			switch function {
			case "ARGSORT":
				y.Type = i32
			case "TOP_K":
				y.Type, y.Shape[0] = i32, 1
			case "FLASH_ATTN_EXT":
				c.op(y, function, x, x, x, x)
			}
			last := *y
			later.version.SetFunction(&last, function)
			y.Op = min(y.Op+added, last.Op)
			c.compute(0, y)
			c.expectEnded()
			if got := l.logged()[before:]; !strings.Contains(got, "number its ops otherwise") || !strings.Contains(got, "--protocol") {
				t.Errorf("%s, %d ops later: the log is\n%s", function, added, got)
			}
		}
	}
}

func TestATopKOfEveryElementRunsBesideALaterOp(t *testing.T) {
	c := newLab(t, wire.V4).connect()
	s := c.alloc(0, 1024)
	x := c.op(c.tensor(s, f32, 2), "NEG", c.set(c.tensor(s, f32, 2), 2, 1))
	best := c.op(c.tensor(s, i32, 2), "TOP_K", x)
	c.compute(0, x, best)
	got := make([]byte, 8)
	if must(t, c.Get(*best, 0, got)); !slices.Equal(got, []byte{1, 0, 0, 0, 0, 0, 0, 0}) {
		t.Errorf("got %v", got)
	}
}

// The lowerings rely on this for the operands that they need.
func TestEveryOpThatRunsHasItsFormChecked(t *testing.T) {
	for function := range rules {
		s := sketch{version: wire.V7}
		bare := s.op(s.tensor(&space{1, 1 << 20}, f32, 2), function)
		if err := wire.V7.CheckNumbering(&wire.Graph{Tensors: []wire.Tensor{*bare}}); !errors.Is(err, wire.ErrNumbering) {
			t.Errorf("%s without operands: got %v", function, err)
		}
	}
}
