package spill

import (
	"container/list"
	"time"
)

// entry is a record in RAM, or a file, which has neither key nor data.
type entry struct {
	name string
	size int64
	used time.Time
	key  Key
	data []byte
}

// cost allows for a file's last block, and bounds the number of entries.
func (e *entry) cost() int64 {
	const least = 32 << 10
	return max(e.size, least)
}

// tier is entries in the order of their use.
type tier struct {
	limit, bytes int64
	order        *list.List // the oldest first
	places       map[string]*list.Element
}

func (t *tier) get(name string) *entry {
	if place := t.places[name]; place != nil {
		return place.Value.(*entry)
	}
	return nil
}

func (t *tier) add(e *entry) {
	if t.order == nil {
		t.order, t.places = list.New(), map[string]*list.Element{}
	}
	t.remove(e.name)
	t.places[e.name], t.bytes = t.order.PushBack(e), t.bytes+e.cost()
}

func (t *tier) remove(name string) {
	if place := t.places[name]; place != nil {
		t.bytes -= t.order.Remove(place).(*entry).cost()
		delete(t.places, name)
	}
}

func (t *tier) touch(name string, now time.Time) bool {
	e := t.get(name)
	if e != nil {
		touched := *e // others may be reading e
		touched.used = now
		t.add(&touched)
	}
	return e != nil
}

// oldestOver returns the entry to evict if there are more than so many bytes, or nil.
func (t *tier) oldestOver(limit int64) *entry {
	if t.bytes <= max(limit, 0) {
		return nil
	}
	return t.order.Front().Value.(*entry)
}
