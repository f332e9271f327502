package graph

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
	"pgregory.net/rapid"
)

func checkRoundTrip(t rapid.TB, g *Graph) {
	decoded, err := Decode(must(g.MarshalBinary()))
	if err != nil {
		t.Fatal(err)
	}
	if got, want := listing(decoded), listing(g); got != want {
		t.Fatalf("got\n%swant\n%s", got, want)
	}
}

func TestAGraphSurvivesTheWire(t *testing.T) {
	for _, c := range results {
		checkRoundTrip(t, must(graphOf(c.build)))
	}
	rapid.Check(t, func(t *rapid.T) { checkRoundTrip(t, randomGraph(t)) })
}

func TestTheDeepestAndWordiestGraphSurvivesTheWireAndTakesNoMoreNodes(t *testing.T) {
	s := newSketch()
	x := s.On("cpu").Input("x", F32, 3, 1, 1, 1)
	for i := range MaxNodes - 2 {
		x = x.View(0, []Dim{2, 1, 1, 1}, []int64{4, 4, 4, 4}).Named(fmt.Sprint(i))
	}
	s.Output("y", x)
	g, err := Decode(must(must(s.Build()).MarshalBinary()))
	if err != nil || g.Len() != MaxNodes || g.Node(-1).Root() != g.Node(0) || g.Arena(32).Size != 32 {
		t.Fatalf("it came back changed, or not at all: %v", err)
	}
	x.ReLU()
	wantError(t, s.Err(), "at most 131072 nodes")
}

func TestDecodeChecksWhatABuilderCouldNotHaveMade(t *testing.T) {
	x := &wireNode{Op: OpInput, Name: "x", Attrs: &Attrs{Shape: []Dim{4}}}
	index := &wireNode{Op: OpInput, Name: "i", Attrs: &Attrs{Type: I32}}
	op := func(op Op, operands ...int) *wireNode { return &wireNode{Op: op, Operands: operands} }
	nodes := func(list ...*wireNode) wireGraph { return wireGraph{Version: wireVersion, Nodes: list} }
	for want, w := range map[string]wireGraph{
		"version 2 and this build reads version 1": {Version: 2},
		"declares a parameter twice":               {Version: wireVersion, Params: []Param{{"n", 1}, {"n", 1}}},
		"node 1 reads node 1":                      nodes(x, op(OpReLU, 1)),
		"node 1 reads node 2":                      nodes(x, op(OpReLU, 2), op(OpReLU, 1)),
		"node 1 reads node -1":                     nodes(x, op(OpReLU, -1)),
		`unknown operation ""`:                     nodes(x, nil),
		"operand 0 is not a tensor":                nodes(x, &wireNode{Op: OpOutput, Name: "y", Operands: []int{0}}, op(OpReLU, 1)),
		"it can write only to a copy":              nodes(x, index, op(OpReLU, 0), op(OpSetRows, 0, 2, 1)),
		"parameter of another graph":               nodes(&wireNode{Op: OpInput, Name: "x", Attrs: &Attrs{Shape: []Dim{paramDim(3, 4)}}}),
		"an order of 100000 axes":                  nodes(x, &wireNode{Op: OpPermute, Operands: []int{0}, Attrs: &Attrs{Order: make([]int, 100000)}}),
		`unknown operation "xxxx`:                  nodes(op(Op(strings.Repeat("x", 1<<20)))),
		"no outputs":                               nodes(),
	} {
		_, err := Decode(must(msgpack.Marshal(w)))
		if wantError(t, err, want); len(fmt.Sprint(err)) > 1000 {
			t.Errorf("%s: the error has %d bytes", want, len(err.Error()))
		}
	}
}

func TestAnotherVersionIsNamedWhateverItsLayout(t *testing.T) {
	_, err := Decode(must(msgpack.Marshal(struct {
		Version int    `msgpack:"version"`
		Nodes   string `msgpack:"nodes"`
	}{7, "laid out anew"})))
	wantError(t, err, "version 7 and this build reads version 1")
}

func TestNilInPlaceOfAnyValueIsHarmless(t *testing.T) {
	const head = "\x82\xa7version\x01"
	const node = head + "\xa5nodes\x91\x82\xa2op\xa5input"
	for _, data := range []string{
		"\xc0", "\x93\x01\xc0\xc0", head + "\xa5nodes\xc0", head + "\xa6params\x91\xc0",
		node + "\xa5attrs\xc0", node + "\xa2in\x91\xc0", node + "\xa5attrs\x81\xa4type\xc0", node + "\xa5attrs\x81\xa5shape\x91\xc0",
	} {
		if _, err := Decode([]byte(data)); err == nil {
			t.Errorf("%q was accepted", data)
		}
	}
}

func TestTooManyNodesAreRefusedBeforeAnyIsMade(t *testing.T) {
	data := must(msgpack.Marshal(wireGraph{Version: wireVersion, Nodes: make(wireNodes, MaxNodes+1)}))
	var err error
	if allocations := testing.AllocsPerRun(1, func() { _, err = Decode(data) }); allocations > 50 {
		t.Errorf("%g allocations", allocations)
	}
	wantError(t, err, "131073 nodes, and the limit is 131072")
}

func TestAGraphThatIsCutShortOrRunsOnIsRefused(t *testing.T) {
	data := must(layer().MarshalBinary())
	for length := range data {
		_, err := Decode(data[:length])
		wantError(t, err, "malformed message")
	}
	_, err := Decode(append(data, 0))
	wantError(t, err, "bytes follow its end")
}

// checkInside finds the end of a node otherwise than the shape rules do.
func checkInside(t *testing.T, n *Node) {
	counts := n.Shape().Max()
	counts[0] /= n.Type().BlockLen()
	end := float64(n.Offset() + n.Type().BlockBytes()) // cannot wrap, and is exact below 2⁵³
	for axis, count := range counts {
		if end += float64(count-1) * float64(n.Strides()[axis]); count < 1 || n.Strides()[axis] < 0 {
			t.Fatalf("%s has the shape %s and the strides %v", n, n.Shape(), n.Strides())
		}
	}
	if size := n.Root().MaxBytes(); n.Offset() < 0 || end > float64(size) || size > MaxTensorBytes {
		t.Fatalf("%s runs from byte %d to %g of %d", n, n.Offset(), end, size)
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range results {
		f.Add(must(must(graphOf(c.build)).MarshalBinary()))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		g, err := Decode(data)
		if err != nil {
			return
		}
		for _, n := range g.Nodes() {
			checkInside(t, n)
		}
		if size := g.Arena(32).Size; size < 0 {
			t.Fatalf("an arena of %d bytes", size)
		}
		encoded := must(g.MarshalBinary())
		if again, err := Decode(encoded); err != nil || !bytes.Equal(must(again.MarshalBinary()), encoded) {
			t.Fatalf("it changed on a second trip: %v", err)
		}
	})
}
