package user

import "sync"

// Quota shares a limited amount, such as the places in a queue, among users. Anyone may
// take what is free. When nothing is, a user may still take up to an equal share, so that
// none can lock the others out and nothing that was granted is taken back. The total can
// therefore pass the limit for a while: n users hold at most 1 + 1/2 + ... + 1/n times
// as much, if a share is at least 1. It is safe for concurrent use.
type Quota struct {
	mu    sync.Mutex
	limit int64
	held  map[ID]int64
	total int64
}

// NewQuota returns one of which nothing is taken.
func NewQuota(limit int64) *Quota { return &Quota{limit: limit, held: map[ID]int64{}} }

// SetLimit changes the amount. What users hold stays theirs.
func (q *Quota) SetLimit(limit int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limit = limit
}

// Take reports whether the user may have n more. If so, Release must follow.
func (q *Quota) Take(id ID, n int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	held, users := q.held[id], int64(len(q.held))
	if held == 0 {
		users++
	}
	if n > 0 && q.total+n > q.limit && held+n > max(q.limit/users, 1) {
		return false
	}
	q.add(id, n)
	return true
}

// Release gives back n of what the user took.
func (q *Quota) Release(id ID, n int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(id, -n)
}

func (q *Quota) add(id ID, n int64) {
	q.total += n
	if q.held[id] += n; q.held[id] == 0 {
		delete(q.held, id)
	}
}

// Total is what all users hold.
func (q *Quota) Total() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.total
}
