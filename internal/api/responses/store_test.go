package responses

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/user"
)

var alice, bob = user.ID{Name: "alice"}, user.ID{Name: "bob"}

func ask(previous, text string) string {
	return fmt.Sprintf(`{"previous_response_id":%q,"input":%q}`, previous, text)
}

func TestAConversationIsKeptOnceHoweverItIsContinued(t *testing.T) {
	const turns, size = 40, 10_000
	chained, resent, previous, items := newHistory(), newHistory(), "", ""
	for i := range turns {
		text := fmt.Sprint(i, strings.Repeat("a", size))
		previous = respond(t, chained, ask(previous, text), answer("ok")).ID
		items += fmt.Sprintf(`{"role":"user","content":%q}`, text)
		respond(t, resent, `{"input":[`+items+`]}`, answer("ok"))
		items += `,{"role":"assistant","content":"ok"},`
	}
	if a, b := chained.store.bytes, resent.store.bytes; min(a, b) < turns*size || max(a, b) > 2*turns*size {
		t.Errorf("%d bytes of text take %d chained and %d sent again", turns*size, a, b)
	}
}

func TestAChainOutlivesItsEarlierResponsesUntilItAloneIsTooLarge(t *testing.T) {
	h, text := NewStore(100_000, 1<<20).Of(alice), strings.Repeat("a", 1000)
	first := respond(t, h, ask("", text), answer("ok"))
	last, turns := first, 1
	for ; turns < 100; turns++ {
		next := respond(t, h, ask(last.ID, text), answer("ok"))
		if !next.Store {
			break
		}
		last = next
	}
	if got := len(h.conversation(last.ID)); turns < 40 || turns == 100 || got != 2*turns || h.Get(first.ID) != nil || h.store.bytes > 100_000 {
		t.Errorf("after %d turns the last has %d items, and %d bytes are held", turns, got, h.store.bytes)
	}
}

func TestWhatAUserKeepsDoesNotDependOnAnother(t *testing.T) {
	kept := func(bobs int) (count int) {
		s := NewStore(20_000, 40_000)
		var ids []string
		for i := range 30 {
			ids = append(ids, respond(t, s.Of(alice), ask("", fmt.Sprint(i))).ID)
			for range bobs {
				respond(t, s.Of(bob), ask("", fmt.Sprint(i)))
			}
		}
		for _, id := range ids {
			if s.Of(bob).Get(id) != nil || s.Of(bob).Delete(id) || s.Of(bob).conversation(id) != nil {
				t.Errorf("bob reached alice's %s", id)
			}
			if s.Of(alice).Get(id) != nil {
				count++
			}
		}
		return count
	}
	if alone, beside := kept(0), kept(5); alone != beside || alone == 0 || alone == 30 {
		t.Errorf("she keeps %d alone, and %d beside him", alone, beside)
	}
}

func TestWhenAllUsersPassTheLimitTheLargestLoses(t *testing.T) {
	s := NewStore(20_000, 20_000)
	hers := respond(t, s.Of(alice), ask("", "a")).ID
	for i := range 30 {
		respond(t, s.Of(bob), ask("", fmt.Sprint(i)))
	}
	if s.Of(alice).Get(hers) == nil || s.bytes > 20_000 {
		t.Errorf("she lost hers, or %d bytes are too many", s.bytes)
	}
}

func TestAStoreStaysWithinItsLimitsAndEmptiesToNothing(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 2)), NewStore(30_000, 70_000)
	ids := map[user.ID][]string{}
	for range 1000 {
		id := user.ID{Name: fmt.Sprint(random.IntN(4))}
		h, previous := s.Of(id), ""
		if own := ids[id]; len(own) > 0 {
			previous = own[max(0, len(own)-1-random.IntN(8))]
		}
		if random.IntN(5) == 0 {
			h.Delete(previous)
		}
		if h.Get(previous) == nil {
			previous = ""
		}
		ids[id] = append(ids[id], respond(t, h, ask(previous, strings.Repeat("a", 2000*random.IntN(3)))).ID)
		if a := s.accounts[id]; s.bytes > s.limit || a != nil && a.bytes > s.userLimit {
			t.Fatalf("%d bytes are held", s.bytes)
		}
	}
	for id, own := range ids {
		for _, response := range own {
			s.Of(id).Delete(response)
		}
	}
	if s.bytes != 0 || len(s.accounts) != 0 {
		t.Errorf("%d bytes are left, in %d accounts", s.bytes, len(s.accounts))
	}
}

// BenchmarkMemoryOfTheStore fails if a full store holds more of the heap than its limit.
func BenchmarkMemoryOfTheStore(b *testing.B) {
	const limit = 4 << 20
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	for name, rest := range map[string]string{
		"small responses":  `]`,
		"padded bodies":    `],"unknown":"` + strings.Repeat("a", 20_000) + `"`,
		"many small items": strings.Repeat(`,{"role":"user","content":"a"}`, 20) + `]`,
		"long texts":       `,{"role":"user","content":"` + strings.Repeat("a", 33_000) + `"}]`,
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				before, h := heap(), NewStore(limit, limit).Of(alice)
				for i := range 4000 {
					respond(b, h, fmt.Sprintf(`{"input":[{"role":"user","content":"%d"}%s}`, i, rest))
				}
				ratio := (heap() - before) / limit
				if b.ReportMetric(ratio, "x-limit"); ratio > 1 || h.store.bytes < limit/2 {
					b.Errorf("the store counts %d bytes, and holds %.2f times its limit", h.store.bytes, ratio)
				}
			}
		})
	}
}
