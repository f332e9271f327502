package gateway

import (
	"math"
	"slices"
	"testing"

	"github.com/weft/weft/internal/ggml/wire"
)

func TestATopKPastWeftsLimitChoosesEachElementOnceThoughSomeAreMasked(t *testing.T) {
	const length, visible, count = 2500, 1500, 2100
	c, scores := newLab(t, wire.V7).connect(), make([]float32, length)
	want := make([]int32, count)
	for i := range scores {
		if scores[i] = float32(i); i >= visible {
			scores[i] = float32(math.Inf(-1))
		}
	}
	for i := range want {
		if want[i] = int32(i); i < visible {
			want[i] = int32(visible - 1 - i)
		}
	}
	for device := range uint32(2) {
		s := c.alloc(device, 1<<15)
		y := c.op(c.tensor(s, i32, count), "TOP_K", c.set(c.tensor(s, f32, length), scores...))
		if c.compute(device, y); !slices.Equal(c.ints(y), want) {
			t.Errorf("device %d chose others", device)
		}
	}
}

// openMask is how llama.cpp lets each token see the slots that its indexer chose.
func (c *client) openMask(slots int64, chosen ...int32) *wire.Tensor {
	s, rows := c.alloc(0, 1<<14), int64(len(chosen))
	unset := func(n int64) *wire.Tensor { return c.tensor(s, f32, 1, n, rows) }
	mask := floatParams(c.op(unset(slots), "FILL", unset(slots)), float32(math.Inf(-1)))
	zeros := c.op(unset(1), "FILL", unset(1))
	c.compute(0, mask, zeros, c.op(c.view(mask, 0, 1, slots, rows), "SET_ROWS", zeros, c.setInts(c.tensor(s, i32, 1, rows), chosen...), mask))
	return mask
}

func TestRowsAreSetInEachOfManyMatricesAndInNoOther(t *testing.T) {
	l, chosen := newLabOf(t, &Gateway{Version: wire.V7, partSize: 64}), make([]int32, 300)
	for i := range chosen {
		chosen[i] = int32(i % 3)
	}
	c := l.connect()
	for i, got := range c.floats(c.openMask(3, chosen...)) {
		if open := int32(i%3) == chosen[i/3]; open != (got == 0) || !open && !math.IsInf(float64(got), -1) {
			t.Fatalf("element %d is %g", i, got)
		}
	}
	c.openMask(3, 3, 0)
	c.expectEnded()
}

func TestScoresGiveTheSameInPartsAsAtOnce(t *testing.T) {
	results := func(partSize int64) (*client, []*wire.Tensor) {
		c := newLabOf(t, &Gateway{Version: wire.V7, partSize: partSize}).connect()
		s := c.alloc(0, 1<<14)
		random := func(lengths ...int64) *wire.Tensor { x, _ := c.random(s, lengths...); return x }
		mask := random(6, 5)
		attended := floatParams(c.op(c.tensor(s, f32, 3, 2, 5), "FLASH_ATTN_EXT", random(4, 5, 2), random(4, 6), random(3, 6), mask, random(2)), 0.5, 0, 2)
		indexed := c.op(c.tensor(s, f32, 6, 5), "LIGHTNING_INDEXER", random(4, 2, 5), random(4, 1, 6), random(2, 5), mask)
		c.compute(0, attended, indexed)
		return c, []*wire.Tensor{attended, indexed}
	}
	whole, want := results(0)
	parted, got := results(24) // two rows at a time
	for i := range want {
		parted.expect(got[i], whole.floats(want[i])...)
	}
}

func TestEachSectionOfAHeadTurnsByItsOwnPosition(t *testing.T) {
	c := newLab(t, wire.V7).connect()
	for mode, positions := range map[int32][]float64{modeSections: {1, 1, 2, 3}, modeInterleaved: {1, 2, 3, 1}} {
		for function, direction := range map[wire.Op]float64{"ROPE": 1, "ROPE_BACK": -1} {
			s := c.alloc(0, 1024)
			y := c.op(c.tensor(s, f32, 8), function, c.set(c.tensor(s, f32, 8), 1, 1, 1, 1, 0, 0, 0, 0), c.setInts(c.tensor(s, i32, 4), 1, 2, 3, 4))
			floatParams(y, 0, 0, 0, 0, 0, 1, 1, 0, 1) // with the base 1, so is every frequency
			y.Params[1], y.Params[2] = 8, mode
			copy(y.Params[11:], []int32{2, 1, 1})
			want := make([]float32, 8)
			for i, p := range positions {
				want[i], want[i+4] = float32(math.Cos(p)), float32(math.Sin(direction*p))
			}
			c.compute(0, y)
			c.expect(y, want...)
		}
	}
}

func TestTheSamplersArithmeticIsExactWhereItMakesMasksAndIndices(t *testing.T) {
	c := newLab(t, wire.V7).connect()
	s := c.alloc(0, 1024)
	x := c.set(c.tensor(s, f32, 7), 0, 1, 1e-30, 1e30, 0.5, 1.5, 2.9)
	negated := c.op(c.tensor(s, f32, 3), "NEG", c.view(x, 16, 3))
	logs, sums := c.op(c.tensor(s, f32, 7), "LOG", x), c.op(c.tensor(s, f32, 3), "CUMSUM", negated)
	down, up := c.op(c.tensor(s, i32, 3), "CPY", c.view(x, 16, 3)), c.op(c.tensor(s, i32, 3), "CPY", negated)
	c.compute(0, negated, logs, sums, down, up)
	if got := c.floats(logs); !math.IsInf(float64(got[0]), -1) || got[1] != 0 {
		t.Errorf("the logarithms of 0 and 1 are %v", got[:2])
	}
	c.expect(c.view(logs, 8, 3), -30*math.Ln10, 30*math.Ln10, -math.Ln2)
	c.expect(sums, -0.5, -2, -4.9)
	if got := append(c.ints(down), c.ints(up)...); !slices.Equal(got, []int32{0, 1, 2, 0, -1, -2}) {
		t.Errorf("the floats became %v", got)
	}
}

func TestAnInfiniteBiasMakesARowOfAMask(t *testing.T) {
	c := newLab(t, wire.V7).connect()
	s := c.alloc(0, 1024)
	y := floatParams(c.op(c.tensor(s, f32, 1), "SCALE", c.set(c.tensor(s, f32, 1), 3)), 0, float32(math.Inf(-1)))
	if c.compute(0, y); !math.IsInf(float64(c.floats(y)[0]), -1) {
		t.Errorf("got %v", c.floats(y))
	}
}

func TestARangeJoinedWithNothingKeepsItsSignsAndSizes(t *testing.T) {
	c := newLab(t, wire.V7).connect()
	s := c.alloc(0, 1024)
	x := floatParams(c.op(c.tensor(s, f32, 3), "ARANGE"), -2, 4, 2)
	joined := c.op(c.tensor(s, f32, 3), "CONCAT", c.tensor(s, f32, 0), x)
	signs, sizes := c.op(c.tensor(s, f32, 3), "SGN", joined), c.op(c.tensor(s, f32, 3), "ABS", joined)
	c.compute(0, x, joined, signs, sizes)
	c.expect(signs, -1, 0, 1)
	c.expect(sizes, 2, 0, 2)
}
