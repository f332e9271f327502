package graph

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

func TestTensorsThatAreAliveTogetherNeverOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, align := randomGraph(t), rapid.SampledFrom([]int64{1, 32, 256}).Draw(t, "align")
		a := g.Arena(align)
		var owners []*Node
		for i, n := range g.Nodes() {
			switch at := a.Offsets[i]; {
			case n.Root().Resident():
				if at != -1 {
					t.Fatalf("%s is resident, and at %d", n, at)
				}
			case n.Root() != n:
				if at != a.Offsets[n.Root().Index()]+n.Offset() {
					t.Fatalf("%s is not where its root puts it", n)
				}
			case at < 0 || at%align != 0 || at+n.MaxBytes() > a.Size:
				t.Fatalf("%s is at %d in an arena of %d", n, at, a.Size)
			default:
				for _, earlier := range owners {
					other := a.Offsets[earlier.Index()]
					if lastReader(g, earlier) >= i && at < other+earlier.MaxBytes() && other < at+n.MaxBytes() {
						t.Fatalf("%s overlaps %s", n, earlier)
					}
				}
				owners = append(owners, n)
			}
		}
	})
}

func lastReader(g *Graph, root *Node) (last int) {
	for i, n := range g.Nodes() {
		for _, operand := range n.Operands() {
			if operand.Root() == root {
				last = i
			}
		}
	}
	return last
}

func TestAChainOfAnyLengthNeedsRoomForTwoTensors(t *testing.T) {
	g := must(graphOf(func(s sketch) *Tensor {
		x := s.f32(256)
		for range 100 {
			x = x.ReLU().Reshape(16, 16)
		}
		return x
	}))
	if got := g.Arena(32).Size; got != 2*1024 {
		t.Errorf("the arena has %d bytes", got)
	}
}

func TestNeighbouringGapsJoinAndTheTightestIsTaken(t *testing.T) {
	var space freeList
	space.take(100)
	for _, free := range []span{{0, 10}, {20, 30}, {50, 55}, {10, 20}, {90, 100}} {
		space.give(free)
	}
	got := [...]int64{space.take(5), space.take(30), space.take(25), space.top}
	if want := [...]int64{50, 0, 90, 115}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheGapsToSearchStayFewHoweverManyAreMade(t *testing.T) {
	var space freeList
	const gaps = 4 * maxGaps
	space.take(gaps * 2 * gaps)
	for i := range int64(gaps) {
		space.give(span{i * 2 * gaps, i*2*gaps + gaps - i})
		space.trim()
	}
	if last := space.gaps[len(space.gaps)-1]; len(space.gaps) != maxGaps || last.size() != gaps-maxGaps+1 {
		t.Errorf("%d gaps are kept, the smallest of %d bytes", len(space.gaps), last.size())
	}
}

func TestTheLargestArenaDoesNotOverflow(t *testing.T) {
	s := newSketch()
	inputs := make([]*Tensor, MaxNodes/2)
	for i := range inputs {
		inputs[i] = s.f32(1<<18, 1<<18)
	}
	for i, x := range inputs {
		s.Output(fmt.Sprint("y", i), x)
	}
	if got := must(s.Build()).Arena(32).Size; got != MaxNodes/2*MaxTensorBytes {
		t.Errorf("the arena has %d bytes", got)
	}
}

// BenchmarkFragmentedArena leaves as many gaps as a graph can, too small for
// every tensor that follows.
func BenchmarkFragmentedArena(b *testing.B) {
	for _, nodes := range []int{MaxNodes / 4, MaxNodes} {
		s := newSketch()
		inputs := make([]*Tensor, nodes/3)
		for i := range inputs {
			inputs[i] = s.f32(1)
		}
		for i := 0; i < len(inputs); i += 2 {
			s.Output(fmt.Sprint("early", i), inputs[i])
		}
		for range len(inputs) {
			s.f32(64)
		}
		for i := 1; i < len(inputs); i += 2 {
			s.Output(fmt.Sprint("late", i), inputs[i])
		}
		g := must(s.Build())
		b.Run(fmt.Sprint(nodes), func(b *testing.B) {
			for b.Loop() {
				g.Arena(32)
			}
		})
	}
}
