package hub

import (
	"context"
)

// Local returns the path of a model that the cache has whole. It makes no request.
func (c *Client) Local(ctx context.Context, name string) (path string, found bool) {
	offline := *c
	offline.offline = true
	m, err := offline.Resolve(ctx, name)
	if err != nil || !m.canRun() {
		return "", false
	}
	return m.path(), true
}
