package cluster

import (
	"context"
	"errors"
	"sync"
)

// errGaveWay ends a move that was in the way of a load or a recovery.
var errGaveWay = errors.New("another plan is to be loaded first")

// placingTurn is a turn that work in the background gives up when anything else wants it.
type placingTurn struct {
	turn turn

	mu      sync.Mutex
	waiting int
	recall  context.CancelCauseFunc // of the latest borrower
}

func newPlacingTurn() *placingTurn { return &placingTurn{turn: newTurn(), recall: func(error) {}} }

func (t *placingTurn) take(ctx context.Context) error {
	t.mu.Lock()
	t.waiting++
	t.recall(errGaveWay)
	t.mu.Unlock()
	err := t.turn.take(ctx)
	t.mu.Lock()
	t.waiting--
	t.mu.Unlock()
	return err
}

// tryTake is for brief work that can wait for a free turn. It recalls no borrower.
func (t *placingTurn) tryTake() bool { return t.turn.tryTake() }

func (t *placingTurn) give() { t.turn.give() }

// borrow takes the turn if nothing holds or wants it. recall is called when something
// does, and the borrower must then soon give it.
func (t *placingTurn) borrow(recall context.CancelCauseFunc) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting > 0 || !t.turn.tryTake() {
		return false
	}
	t.recall = recall
	return true
}
