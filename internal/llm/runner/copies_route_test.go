package runner

import (
	"cmp"
	"image"
	"slices"
	"testing"

	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/user"
)

func TestRouting(t *testing.T) {
	const slots = 16
	for _, c := range []struct {
		name   string
		tokens int
		copies []candidate
		want   int
	}{
		{"the first among equals", 10, []candidate{{}, {}, {}}, 0},
		{"the least busy", 10, []candidate{{sequences: 3}, {sequences: 1}, {sequences: 2}}, 1},
		{"the one with the prefix", 2000, []candidate{{}, {cached: 1920}}, 1},
		{"the one with the longer prefix", 2000, []candidate{{cached: 640}, {cached: 1920}}, 1},
		{"a long prefix is worth a crowd", 2000, []candidate{{}, {sequences: 10, cached: 1920}}, 1},
		{"a short prefix is not", 200, []candidate{{}, {sequences: 3, cached: 192}}, 0},
		{"no prefix is worth the queue beside a free slot", 30000, []candidate{{sequences: slots, cached: 29952}, {sequences: 15}}, 1},
		{"a long prompt avoids other long prompts", 4000, []candidate{{sequences: 2, backlog: 8000}, {sequences: 5}}, 1},
		{"a short one need not", 20, []candidate{{sequences: 2, backlog: 8000}, {sequences: 5}}, 0},
		{"the faster when both are idle", 10, []candidate{{speed: 0.5}, {}}, 1},
		{"the faster takes twice as many", 0, []candidate{{sequences: 2, speed: 0.5}, {sequences: 4}}, 1},
		{"and no more", 0, []candidate{{sequences: 2, speed: 0.5}, {sequences: 6}}, 0},
		{"when all are full, where its user has fewest", 10, []candidate{{sequences: 20, own: 9}, {sequences: 60, own: 2}}, 1},
		{"or else the shorter queue", 10, []candidate{{sequences: 60}, {sequences: 20}}, 1},
		{"or with its prefix", 2000, []candidate{{sequences: 20, own: 1}, {sequences: 60, own: 3, cached: 1920}}, 1},
		{"no move that evens out nothing", 10, []candidate{{sequences: 7, cached: 10}, {sequences: 7, cached: 10, current: true}}, 1},
		{"a short answer moves off a crowd", 50, []candidate{{sequences: 15, cached: 50, current: true}, {}}, 1},
		{"a long one is not computed again for that", 5000, []candidate{{sequences: 15, cached: 5000, current: true}, {}}, 0},
	} {
		for i := range c.copies {
			c.copies[i].speed = cmp.Or(c.copies[i].speed, 1)
		}
		if got := route(c.copies, slots, c.tokens); got != c.want {
			t.Errorf("%s: got copy %d, want %d", c.name, got, c.want)
		}
	}
}

func TestACopyIsWantedOnlyWhileClientsWaitForEachOther(t *testing.T) {
	for _, c := range []struct {
		answering, prompting, copies, slots int
		want                                bool
	}{
		{0, 1, 1, 16, false}, {4, 0, 1, 16, false}, {5, 0, 1, 16, true}, {1, 1, 1, 16, true}, {0, 2, 1, 16, true},
		{8, 0, 2, 16, false}, {16, 0, 2, 16, true}, {0, 2, 2, 16, false}, {1, 0, 1, 1, false}, {1, 1, 1, 1, true},
	} {
		if got := wantsCopy(c.answering, c.prompting, c.copies, c.slots); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestAPrefixIsFoundOnlyForItsUserAndItsImages(t *testing.T) {
	alice, bob, text := user.ID{Name: "alice"}, user.ID{Name: "bob"}, slices.Repeat([]int32{7}, 200)
	seeing := func(hash byte) schedule.Request {
		return schedule.Request{Prompt: text, Images: []schedule.Image{{Start: 70, Grid: image.Pt(4, 4), Hash: cache.Hash{3: hash}}}}
	}
	index := prefixIndex{newLRU[struct{}](4)}
	index.add(prefixesOf(alice, seeing(1)))
	got := []int{index.match(prefixesOf(alice, seeing(1))), index.match(prefixesOf(alice, seeing(2))), index.match(prefixesOf(bob, seeing(1)))}
	index.add(prefixesOf(bob, schedule.Request{Prompt: text[:100], Answered: text[:30]})) // which leaves room for two of Alice's pages
	if got, want := append(got, index.match(prefixesOf(alice, seeing(1)))), []int{192, 64, 0, 128}; !slices.Equal(got, want) {
		t.Errorf("it matched %v tokens, want %v", got, want)
	}
}
