package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/weft/weft/internal/llm/user"
)

// Forever is the longest that a model is kept.
const Forever = 100 * 365 * 24 * time.Hour

type keepKey struct{}

// WithKeepAlive has a lease that is acquired with the context keep its model for so long
// after its release, in place of Options.Idle. It speaks only for the context's user.
func WithKeepAlive(ctx context.Context, keep time.Duration) context.Context {
	return context.WithValue(ctx, keepKey{}, keep)
}

// holder is who has a lease, and how long they want its model afterwards.
type holder struct {
	user user.ID
	keep time.Duration
}

func (p *Pool[T]) holderOf(ctx context.Context) holder {
	keep, given := ctx.Value(keepKey{}).(time.Duration)
	if !given {
		keep = cmp.Or(p.options.Idle, Forever)
	}
	return holder{user.From(ctx), keep}
}

// Dismiss says that the context's user no longer wants a model. It unloads once no other does.
func (p *Pool[T]) Dismiss(ctx context.Context, index int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e := p.entries[index]; e.state == Ready {
		e.wanted[user.From(ctx)] = time.Now()
		p.announce()
	}
}

// expiry is when a model unloads if it gets no more requests.
func (p *Pool[T]) expiry(e *entry[T]) (last time.Time) {
	if len(e.wanted) == 0 {
		return e.lastUsed.Add(cmp.Or(p.options.Idle, Forever))
	}
	for _, until := range e.wanted {
		if until.After(last) {
			last = until
		}
	}
	return last
}

// Unload retires a model, whoever wants it. If it is idle, its memory is free on return.
// Otherwise its requests finish first, and new ones load it again.
func (p *Pool[T]) Unload(ctx context.Context, index int, why string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.entries[index]
	p.retire(e, why)
	for e.state == Unloading && e.leases == 0 && ctx.Err() == nil {
		p.await(ctx.Done(), nil)
	}
}
