package tokenizer

import (
	"hash/maphash"
	"math/bits"
)

// index finds a string's first position in a list. It stands in for a map
// because it is built several times faster, and every start of a model builds
// two of them with hundreds of thousands of keys.
type index struct {
	keys  []string
	seed  maphash.Seed
	slots []indexSlot
}

type indexSlot struct {
	tag  uint32 // the hash's high half, which spares most comparisons
	next int32  // the key's position plus one; zero in an empty slot
}

func newIndex(keys []string) index {
	x := index{keys: keys, seed: maphash.MakeSeed(), slots: make([]indexSlot, 1<<bits.Len(uint(len(keys)*3/2)))}
	for i, key := range keys {
		if slot, tag := slotOf(&x, key, maphash.String(x.seed, key)); slot.next == 0 {
			*slot = indexSlot{tag, int32(i + 1)}
		}
	}
	return x
}

// find returns key's position, or None.
func (x *index) find(key string) int32 {
	slot, _ := slotOf(x, key, maphash.String(x.seed, key))
	return slot.next - 1
}

func (x *index) findBytes(key []byte) int32 {
	slot, _ := slotOf(x, key, maphash.Bytes(x.seed, key))
	return slot.next - 1
}

// slotOf returns the slot that holds key, or the empty one where it belongs.
func slotOf[K string | []byte](x *index, key K, hash uint64) (*indexSlot, uint32) {
	tag := uint32(hash >> 32)
	for mask := uint64(len(x.slots) - 1); ; hash++ {
		slot := &x.slots[hash&mask]
		if slot.next == 0 || slot.tag == tag && x.keys[slot.next-1] == string(key) {
			return slot, tag
		}
	}
}
