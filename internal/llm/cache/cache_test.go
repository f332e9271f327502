package cache

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/graph"
)

// device stands for the workers. The state of a position is a hash of the text up to
// it, so a row that reads anything but its own past is caught.
type device struct {
	t       *testing.T
	layout  Layout
	pages   map[[3]int]uint64 // by pool, page and place
	slots   map[int32]uint64
	pending []rows
}

type rows struct {
	text []int32 // up to the last row
	Placement
}

func hashes(text []int32) []uint64 {
	all := make([]uint64, len(text)+1)
	for i, id := range text {
		all[i+1] = (all[i]+uint64(id)+1)*0x9e3779b97f4a7c15 ^ all[i]>>29
	}
	return all
}

// run stores every row before it reads any, as attention does.
func (d *device) run() {
	windows := append([]Window{{Size: 1 << 30, Pages: d.layout.Pages}}, d.layout.Windows...)
	for _, store := range []bool{true, false} {
		for _, r := range d.pending {
			want := hashes(r.text)
			for pool, table := range append([][]int32{r.Pages}, r.Windows...) {
				first := r.Position
				if !store {
					first = max(r.Position-windows[pool].Size+1, 0)
				}
				for p := first; p < len(r.text); p++ {
					at := [3]int{pool, int(table[p/graph.PageSize]), p % graph.PageSize}
					if store {
						d.pages[at] = want[p+1]
					} else if d.pages[at] != want[p+1] || at[1] >= windows[pool].Pages {
						d.t.Fatalf("position %d of pool %d holds another text's state", p, pool)
					}
				}
			}
		}
	}
	d.runRecurrence()
	d.pending = nil
}

func (d *device) runRecurrence() {
	storer := map[int32]int{}
	for i, r := range d.pending {
		for _, slot := range r.Stores {
			storer[slot] = i
		}
	}
	for i, r := range d.pending {
		want := hashes(r.text)
		for row, slot := range slices.Concat(r.Loads, r.Stores) {
			if other, stored := storer[slot]; slot >= 0 && (stored && other != i || int(slot) >= d.layout.Slots) {
				d.t.Fatalf("entry %d uses the slot %d, which is not its own", row, slot)
			}
		}
		if len(r.Loads) > 0 && d.slots[r.Loads[0]] != want[r.Position] {
			d.t.Fatalf("slot %d does not hold the state after %d tokens", r.Loads[0], r.Position)
		}
		for row, slot := range r.Stores {
			if slot != graph.StoreNone {
				d.slots[slot] = want[r.Position+row+1]
			}
		}
	}
}

func newDevice(t *testing.T, layout Layout) *device {
	return &device{t: t, layout: layout, pages: map[[3]int]uint64{}, slots: map[int32]uint64{}}
}

func (d *device) reserve(s *Sequence, text []int32, n int, drafts []int32) {
	from := s.Len()
	d.pending = append(d.pending, rows{slices.Concat(text[:from+n], drafts), s.Reserve(text[from:from+n], len(drafts))})
}

func randomText(rng *rand.Rand, n int) []int32 {
	text := make([]int32, n)
	for i := range text {
		text[i] = rng.Int32N(1000)
	}
	return text
}

const sequences, batch, drafts = 3, 150, 3

func layouts() map[string]Layout {
	window := func(size int) Window { return Window{size, WindowPages(size, sequences, batch+drafts*sequences)} }
	slots := SlotsFor(sequences, drafts)
	return map[string]Layout{
		"paged":     {Pages: 60},
		"windows":   {Pages: 60, Windows: []Window{window(1), window(100)}},
		"recurrent": {Pages: 60, Slots: slots},
		"all":       {Pages: 60, Windows: []Window{window(64)}, Slots: slots},
	}
}

// client computes texts that begin like earlier ones, and drafts at their ends.
type client struct {
	*Sequence
	text, drafts []int32
}

func (u *client) restart(rng *rand.Rand, history [][]int32) (skipped int) {
	u.Release()
	past := history[max(len(history)-1-rng.IntN(4), 0)]
	if rng.IntN(2) == 0 || len(past) > 700 {
		past = past[:rng.IntN(min(len(past), 700)+1)]
	}
	u.text = slices.Concat(past, randomText(rng, 1+rng.IntN(150)))
	u.Checkpoint(len(u.text) - 8)
	return u.Resume(u.text[:len(u.text)-1])
}

func TestEveryRowReadsItsOwnPastWhateverIsSharedEvictedOrUndone(t *testing.T) {
	for name, layout := range layouts() {
		t.Run(name, func(t *testing.T) {
			rng, c, d := rand.New(rand.NewPCG(1, 2)), New(layout), newDevice(t, layout)
			history, skipped := [][]int32{nil}, 0
			var clients [sequences]client
			for i := range clients {
				clients[i].Sequence = c.NewSequence()
			}
			for range 1500 {
				for i := range clients {
					if u := &clients[i]; u.text == nil || rng.IntN(8) == 0 || len(u.text) > 1000 {
						history = append(history, u.text)
						skipped += u.restart(rng, history)
					}
				}
				planRun(rng, d, clients[:])
				c.EndBatch()
				d.run()
				for i := range clients {
					u := &clients[i]
					accepted := u.drafts[:rng.IntN(len(u.drafts)+1)]
					u.Commit(accepted)
					u.Undo()
					if u.text, u.drafts = append(u.text, accepted...), nil; u.Len() == len(u.text) {
						u.text = append(u.text, rng.Int32N(1000))
					}
				}
			}
			for _, u := range clients {
				u.Release()
			}
			if skipped < 10000 || c.Available() != layout.Pages || c.slots.available() != layout.Slots {
				t.Errorf("skipped %d tokens, and ended with %d pages and %d slots", skipped, c.Available(), c.slots.available())
			}
		})
	}
}

func planRun(rng *rand.Rand, d *device, clients []client) {
	room := batch
	for i := range clients {
		u := &clients[i]
		n := min(len(u.text)-u.Len(), rng.IntN(room+1))
		if n == 0 || u.MaxDrafts() < 0 {
			continue
		}
		if room -= n; u.Len()+n == len(u.text) {
			u.drafts = randomText(rng, min(rng.IntN(drafts+1), u.MaxDrafts()))
		}
		d.reserve(u.Sequence, u.text, n, u.drafts)
	}
}

// compute resumes a text, computes the rest a batch at a time, and returns how much it skipped.
func compute(c *Cache, d *device, text []int32, checkpoint int) int {
	s := c.NewSequence()
	s.Checkpoint(checkpoint)
	skipped := s.Resume(text[:len(text)-1])
	for s.Len() < len(text) {
		d.reserve(s, text, min(len(text)-s.Len(), batch), nil)
		c.EndBatch()
		d.run()
	}
	s.Release()
	return skipped
}

func TestALaterTurnResumesTheEarlierOneUnderEveryKindOfState(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	prompt, answer := randomText(rng, 300), randomText(rng, 2500)
	for name, layout := range layouts() {
		c, d := New(layout), newDevice(t, layout)
		compute(c, d, slices.Concat(prompt, answer), len(prompt))
		whole := compute(c, d, slices.Concat(prompt, answer, prompt[:9]), 0)
		// A template may leave the answer's reasoning out of the next prompt.
		shortened := compute(c, d, slices.Concat(prompt, prompt[:9]), 0)
		if whole != 2800 || shortened != 256 {
			t.Errorf("%s: skipped %d and %d tokens, want 2800 and 256", name, whole, shortened)
		}
	}
}

func TestARecurrentStateIsKeptWhereTwoTextsPart(t *testing.T) {
	rng, layout := rand.New(rand.NewPCG(5, 6)), layouts()["recurrent"]
	c, d, system := New(layout), newDevice(t, layout), randomText(rng, 200)
	var skipped []int
	for range 3 {
		skipped = append(skipped, compute(c, d, slices.Concat(system, randomText(rng, 100)), 0))
	}
	if want := []int{0, 0, 192}; !slices.Equal(skipped, want) {
		t.Errorf("skipped %v tokens, want %v", skipped, want)
	}
}

func TestBidirectionalStateServesNoOtherText(t *testing.T) {
	layout := Layout{Pages: 4, Bidirectional: true}
	c, d, text := New(layout), newDevice(t, layout), randomText(rand.New(rand.NewPCG(7, 8)), 140)
	if compute(c, d, text, 0); compute(c, d, text, 0) != 0 || len(c.root.children) != 0 {
		t.Error("a text was kept")
	}
}
