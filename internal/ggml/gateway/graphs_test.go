package gateway

import (
	"math"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

func TestAGraphRunsAcrossTwoWorkersInEachVersion(t *testing.T) {
	for _, v := range wire.Versions() {
		l := newLab(t, v)
		c := l.connect()
		if count, err := c.Devices(); count != 2 || c.Version != v {
			t.Fatalf("%d devices of version %s: %v", count, c.Version, err)
		}
		weights, first, second := c.alloc(0, 1024), c.alloc(0, 1024), c.alloc(1, 1024)
		w := c.tensor(weights, f32, 2, 2)
		w.SetName("blk.0.ffn_up.weight")
		c.set(w, 1, 2, -3, -4)
		x, crossed := c.tensor(first, f32, 2), c.tensor(second, f32, 2)
		h := c.op(c.tensor(first, f32, 2), "MUL_MAT", w, x)
		y := c.op(c.tensor(second, f32, 2), "RELU", crossed)
		for i, want := range [][]float32{{3, 0}, {0, 7}, {3, 0}} {
			sign := float32(1 - i%2*2)
			if c.set(x, sign, sign); i < 2 {
				c.compute(0, h)
			} else {
				must(t, c.Recompute(0))
			}
			if copied, err := c.Copy(wire.Copy{From: *h, To: *crossed}); !copied {
				t.Fatalf("it did not copy: %v", err)
			}
			c.compute(1, y)
			c.expect(y, want...)
		}
		for _, w := range l.workers {
			if stats := w.Stats(); stats.Plans != 1 || stats.Runs != 3 {
				t.Errorf("a worker has %d programs after %d runs, want 1 after 3", stats.Plans, stats.Runs)
			}
		}
	}
}

func TestResultsThatShareMemoryLeaveWhatGGMLWouldLeave(t *testing.T) {
	c := newLab(t, wire.V4).connect()
	s := c.alloc(0, 1024)
	x := c.set(c.tensor(s, f32, 2), 1, 2)
	doubled := c.op(c.tensor(s, f32, 2), "ADD", x, x)
	squared := c.op(c.over(x, 2), "MUL", doubled, doubled)
	shifted := floatParams(c.op(c.view(doubled, 0, 2), "SCALE", doubled), 1, 10)
	sum := c.op(c.tensor(s, f32, 2), "ADD", shifted, squared)
	c.compute(0, doubled, squared, shifted, sum)
	c.expect(sum, 16, 30)
	c.expect(doubled, 12, 14)
	c.expect(squared, 4, 16)

	// A later graph reads what stayed on the worker, and writes over it.
	difference := c.op(c.over(squared, 2), "SUB", doubled, squared)
	c.compute(0, difference)
	c.expect(difference, 8, -2)
	must(t, c.Recompute(0))
	c.expect(difference, 4, 16)
}

func TestAWeightThatIsWrittenAgainIsUsedAsItIsNow(t *testing.T) {
	c := newLab(t, wire.V5).connect()
	w, s := c.set(c.tensor(c.alloc(0, 64), f32, 2), 1, 2), c.alloc(0, 1024)
	y := c.op(c.tensor(s, f32, 1), "MUL_MAT", w, c.set(c.tensor(s, f32, 2), 10, 1))
	c.compute(0, y)
	c.expect(y, 12)
	c.set(w, 3)
	must(t, c.Recompute(0))
	c.expect(y, 32)
	must(t, c.Memset(wire.Memset{Tensor: *w, Size: 4}))
	must(t, c.Recompute(0))
	c.expect(y, 2)
}

func TestAGainJoinsANormOnlyIfNothingCameBetween(t *testing.T) {
	c := newLab(t, wire.V4).connect()
	s := c.alloc(0, 1024)
	gain := c.set(c.tensor(s, f32, 2), 2, 3)
	normed := c.op(c.tensor(s, f32, 2), "RMS_NORM", c.set(c.tensor(s, f32, 2), 5, -5))
	shifted := floatParams(c.op(c.view(normed, 0, 2), "SCALE", normed), 1, 1)
	y := c.op(c.tensor(s, f32, 2), "MUL", normed, gain)
	c.compute(0, normed, y)
	c.expect(y, 2, -3)
	c.compute(0, normed, shifted, y)
	c.expect(y, 4, 0)
}

func TestACopyIntoAViewChangesOnlyItsElements(t *testing.T) {
	c := newLab(t, wire.V4).connect()
	kept, s := c.set(c.tensor(c.alloc(0, 64), f32, 3, 2), 1, 2, 3, 4, 5, 6), c.alloc(0, 1024)
	made := c.op(c.tensor(s, f32, 3, 2), "NEG", kept)
	x := c.set(c.tensor(s, f32, 4), 10, 20, 30, 40)
	corner, transposed := c.view(kept, 4, 2, 2), c.view(made, 0, 2, 2)
	corner.Strides[1], transposed.Strides[0], transposed.Strides[1] = 12, 12, 4
	c.compute(0, made, c.op(corner, "CPY", x), c.op(transposed, "CPY", x))
	c.expect(kept, 1, 10, 20, 4, 30, 40)
	c.expect(made, 10, 30, -3, 20, 40, -6)
}

// attentionStep stores one key, which is also the value, and attends to the cache.
type attentionStep struct {
	key, slot, query, mask, result *wire.Tensor
	nodes                          []*wire.Tensor
}

func (s *sketch) attentionStep(cacheSpace, work *space) (a attentionStep) {
	cache := s.tensor(cacheSpace, f16, 2, 3)
	a.key, a.slot, a.query, a.mask = s.tensor(work, f32, 2), s.tensor(work, wire.I64, 1), s.tensor(work, f32, 2), s.tensor(work, f32, 3)
	stored := s.op(s.view(cache, 0, 2, 3), "SET_ROWS", a.key, a.slot, cache)
	mask := s.op(s.tensor(work, f16, 3), "CPY", a.mask)
	attended := floatParams(s.op(s.tensor(work, f32, 2), "FLASH_ATTN_EXT", a.query, cache, cache, mask), 0.5)
	a.result = floatParams(s.op(s.view(attended, 0, 2), "CLAMP", attended), 0.5, float32(math.Inf(1)))
	a.nodes = []*wire.Tensor{stored, mask, attended, a.result}
	return a
}

func TestACacheLastsBetweenGraphsWithOrWithoutTheFusedOperations(t *testing.T) {
	c, hidden := newLab(t, wire.V4).connect(), float32(math.Inf(-1))
	for device := range uint32(2) {
		a := c.attentionStep(c.alloc(device, 64), c.alloc(device, 1024))
		step := func(slot int32, key, mask []float32) {
			c.set(a.key, key...)
			c.setInts(a.slot, slot, 0)
			c.set(a.query, float32(math.Log(3)), 0)
			c.set(a.mask, mask...)
			c.compute(device, a.nodes...)
		}
		step(2, []float32{2, 0}, []float32{hidden, hidden, 0})
		c.expect(a.result, 2, 0.5)
		step(0, []float32{0, 8}, []float32{0, hidden, 0})
		c.expect(a.result, 1.5, 2) // the weights are 3/4 and 1/4
	}
}

func TestOnlyTheLatestProgramsStayPrepared(t *testing.T) {
	l := newLab(t, wire.V4)
	c := l.connect()
	s := c.alloc(0, 1024)
	y := c.op(c.tensor(s, f32, 1), "SCALE", c.set(c.tensor(s, f32, 1), 2))
	for i := range 3 * maxPrograms {
		c.compute(0, floatParams(y, float32(i)))
		c.expect(y, float32(2*i))
	}
	if plans := l.workers[0].Stats().Plans; plans != maxPrograms {
		t.Errorf("the worker has %d programs", plans)
	}
}

func TestRotationTurnsPairsByPosition(t *testing.T) {
	c := newLab(t, wire.V5).connect()
	s := c.alloc(0, 1024)
	y := c.op(c.tensor(s, f32, 6), "ROPE", c.set(c.tensor(s, f32, 6), 1, 1, 0, 0, 7, 8), c.setInts(c.tensor(s, i32, 1), 2), c.set(c.tensor(s, f32, 2), 1, 2))
	y.Params[1], y.Params[2] = 4, modeHalves
	y.SetFloat(5, 4) // the base, which makes the frequencies 1 and 1/2
	y.SetFloat(6, 1)
	y.SetFloat(8, 1)
	c.compute(0, y)
	c.expect(y, float32(math.Cos(2)), float32(math.Cos(0.5)), float32(math.Sin(2)), float32(math.Sin(0.5)), 7, 8)
}

func TestRowsAreQuantisedIntoACache(t *testing.T) {
	c := newLab(t, wire.V4).connect()
	cache, s, row := c.tensor(c.alloc(0, 128), wire.Type(graph.Q8_0), 32, 2), c.alloc(0, 1024), make([]float32, 32)
	row[0], row[1] = 127, -3.4
	slot := c.setInts(c.tensor(s, i32, 1), 1)
	stored := c.op(c.view(cache, 0, 32, 2), "SET_ROWS", c.set(c.tensor(s, f32, 32), row...), slot, cache)
	y := c.op(c.tensor(s, f32, 32), "GET_ROWS", stored, slot)
	c.compute(0, stored, y)
	c.expect(y, 127, -3, 0)
}

func TestQuantisedBlocksThatLieApartAreWrittenWhereTheyLie(t *testing.T) {
	const block = 34
	c := newLab(t, wire.V4).connect()
	cache, s, values := c.tensor(c.alloc(0, 256), wire.Type(graph.Q8_0), 32, 6), c.alloc(0, 1024), make([]float32, 64)
	values[32] = 127
	apart := c.view(cache, 2*block, 64)
	apart.Strides[0] = 2 * block // rows 2 and 4
	c.compute(0, c.op(apart, "CPY", c.set(c.tensor(s, f32, 64), values...)))
	y := c.op(c.tensor(s, f32, 32), "GET_ROWS", cache, c.setInts(c.tensor(s, i32, 1), 4))
	c.compute(0, y)
	c.expect(y, 127, 0)
}

func TestScatteredWritesReachTheWorkerAndKeepWhatLiesBetween(t *testing.T) {
	c := newLab(t, wire.V4).connect()
	w := c.set(c.tensor(c.alloc(0, 64), f32, 5), 1, 2, 3, 4, 5)
	y := c.op(c.tensor(c.alloc(0, 64), f32, 5), "NEG", w)
	c.compute(0, y)
	for _, i := range []uint64{0, 1, 3} {
		c.set(c.view(w, 4*i, 1), 9)
	}
	must(t, c.Recompute(0))
	c.expect(y, -9, -9, -3, -9, -5)
}

func (c *client) floats(x *wire.Tensor) []float32 {
	c.t.Helper()
	data := make([]byte, 4*x.Extents().Elements())
	must(c.t, c.Get(*x, 0, data))
	return graph.Data{Type: graph.F32, Bytes: data}.Floats()
}

func TestClampIsExactForHugeValuesWithOrWithoutItsOperation(t *testing.T) {
	c, inf := newLab(t, wire.V4).connect(), float32(math.Inf(1))
	values := []float32{-inf, -3e38, -1e10, 1e-30, 0.3, 1e10, 3e38, inf}
	for device := range uint32(2) {
		for _, bounds := range [][]float32{{-7, 7}, {6.1e-5, inf}, {-inf, 0.1}, {-inf, inf}, {2, 1}} {
			s := c.alloc(device, 1024)
			y := floatParams(c.op(c.tensor(s, f32, 4, 2), "CLAMP", c.set(c.tensor(s, f32, 4, 2), values...)), bounds...)
			c.compute(device, y)
			for i, got := range c.floats(y) {
				if want := max(min(values[i], bounds[1]), bounds[0]); got != want {
					t.Errorf("device %d clamps %g to %v as %g, want %g", device, values[i], bounds, got, want)
				}
			}
		}
	}
}

func TestSigmoidKeepsItsSmallResults(t *testing.T) {
	c, values := newLab(t, wire.V4).connect(), []float32{-1e30, -60, -20, 0, 20, 1e30}
	s := c.alloc(0, 1024)
	y := c.op(c.tensor(s, f32, 6), "SIGMOID", c.set(c.tensor(s, f32, 6), values...))
	c.compute(0, y)
	for i, got := range c.floats(y) {
		if want := 1 / (1 + math.Exp(-float64(values[i]))); !(math.Abs(float64(got)-want) <= 1e-5*want) {
			t.Errorf("the sigmoid of %g is %g, want %g", values[i], got, want)
		}
	}
}
