package user

import (
	"fmt"
	"testing"
)

var alice, bob, carol = ID{Name: "alice"}, ID{Name: "bob"}, ID{Name: "carol"}

func TestUsersHaveTheirOwnNamesForTheSameContent(t *testing.T) {
	names, rekeyed := map[[32]byte]bool{}, ID{Name: "alice", Digest: [32]byte{1}}
	for _, id := range []ID{{}, alice, bob, rekeyed, alice} {
		names[id.Hash([]byte("a"))], names[id.Hash([]byte("b"))] = true, true
	}
	if len(names) != 8 || fmt.Sprintf("%v %+v", rekeyed, rekeyed) != "alice alice" {
		t.Errorf("four users have %d names for two texts, and one prints as %+v", len(names), rekeyed)
	}
}

func TestAUserWhoHoldsAWholeQuotaLocksNobodyOut(t *testing.T) {
	q := NewQuota(12)
	for i, step := range []struct {
		id   ID
		n    int64 // negative to release
		want bool
	}{
		{alice, 13, false}, {alice, 12, true}, {alice, 1, false},
		{bob, 7, false}, {bob, 6, true}, {bob, 1, false},
		{carol, 4, true}, {carol, 1, false}, {bob, 0, true},
		{alice, -8, true}, {alice, 1, false}, // she is down to her share, and the total is 14
		{carol, -4, true}, {alice, 2, true}, {alice, 1, false},
		{bob, -6, true}, {alice, 6, true},
	} {
		if step.n < 0 {
			q.Release(step.id, -step.n)
		} else if got := q.Take(step.id, step.n); got != step.want {
			t.Fatalf("step %d: %v taking %d gave %v", i, step.id, step.n, got)
		}
	}
	if q.Total() != 12 || len(q.held) != 1 {
		t.Errorf("%d are held, as %v", q.Total(), q.held)
	}
}

func TestEveryUserGetsOnePlaceOfASmallQuota(t *testing.T) {
	if q := NewQuota(1); !q.Take(alice, 1) || !q.Take(bob, 1) || q.Take(bob, 1) {
		t.Errorf("they hold %v", q.held)
	}
}
