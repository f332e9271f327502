package member

import (
	"context"
	"time"

	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/rpc"
)

// choiceLasts is how long the winner of a race is dialled without another.
const choiceLasts = 10 * time.Second

// choice is the address at which a member was fastest.
type choice struct {
	address string
	made    time.Time
}

// Dial connects to a member at its fastest address. It suits many connections in a row,
// as when weights are fetched, since they share one race.
func (l *List) Dial(ctx context.Context, name string) (*rpc.Conn, error) {
	l.mu.Lock()
	to, last := link.To(name, l.addresses), l.choices[name]
	l.mu.Unlock()
	if time.Since(last.made) < choiceLasts {
		return rpc.Dial(ctx, last.address, l.cfg.Key)
	}
	conn, err := to.Fastest(ctx, l.cfg.Key)
	if err == nil && len(to.Others) > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.choices[name] = choice{conn.RemoteAddr().String(), time.Now()}
	}
	return conn, err
}
