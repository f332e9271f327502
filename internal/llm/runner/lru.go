package runner

import (
	"container/list"
	"sync"

	"github.com/weft/weft/internal/llm/cache"
)

// lru keeps the values that were used last, up to a total size. It is safe for concurrent use.
type lru[V any] struct {
	mu     sync.Mutex
	room   int
	order  list.List // of hashes, the latest first
	byHash map[cache.Hash]lruEntry[V]
}

type lruEntry[V any] struct {
	value V
	size  int
	place *list.Element
}

func newLRU[V any](size int) *lru[V] {
	return &lru[V]{room: size, byHash: map[cache.Hash]lruEntry[V]{}}
}

func (c *lru[V]) get(hash cache.Hash) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.byHash[hash]
	if ok {
		c.order.MoveToFront(e.place)
	}
	return e.value, ok
}

func (c *lru[V]) add(hash cache.Hash, value V, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.byHash[hash]; ok {
		return
	}
	c.byHash[hash] = lruEntry[V]{value, size, c.order.PushFront(hash)}
	for c.room -= size; c.room < 0; {
		oldest, _ := c.order.Remove(c.order.Back()).(cache.Hash)
		c.room += c.byHash[oldest].size
		delete(c.byHash, oldest)
	}
}

// has is get that counts as no use.
func (c *lru[V]) has(hash cache.Hash) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.byHash[hash]
	return ok
}
