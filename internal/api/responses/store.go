package responses

import (
	"container/list"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/user"
)

// Store keeps responses in memory, by user, and drops those that were used longest ago.
// Each user has a limit of their own, so what one can keep says nothing of another. Only
// when all together pass a second limit does the user who holds most lose more.
// It is safe for concurrent use.
type Store struct {
	userLimit, limit int64

	mu       sync.Mutex
	accounts map[user.ID]*account
	bytes    int64
}

// NewStore takes the bytes that each user may hold, and that all may.
func NewStore(userLimit, limit int64) *Store {
	return &Store{userLimit: userLimit, limit: limit, accounts: map[user.ID]*account{}}
}

// account is one user's part of a store. Its conversations form a tree, so a beginning
// that several share is kept once, whether they named it or sent it again.
type account struct {
	records map[string]*list.Element // by key
	recent  list.List                // of *record, the latest first
	nodes   map[digest]*node
	bytes   int64
}

// digest names an item together with all that came before it.
type digest [sha256.Size]byte

// node is an item in its place. Only holders changes.
type node struct {
	item
	digest  digest
	parent  *node
	holders int // children and records
}

type record struct {
	key    string
	body   []byte // the response, in JSON
	last   *node
	output []*node
}

// overhead is a generous figure for a node or a record itself, with its entry in a map.
const overhead = 384

// bytes allows a quarter more than was asked for, as the allocator may round up by that.
func (it *item) bytes() int64 {
	lists := len(it.images)*int(unsafe.Sizeof(prompt.Image{})) + len(it.tools)*int(unsafe.Sizeof(callable{}))
	return overhead + (it.textBytes()+it.imageBytes()+int64(lists))*5/4
}

func (r *record) bytes() int64 { return overhead + int64(cap(r.body)+8*cap(r.output)) }

const responsePrefix = "resp_"

// itemID says which response an item is in, and where, so that the store needs no index of items.
func itemID(prefix, key string, index int) string { return fmt.Sprintf("%s_%s_%d", prefix, key, index) }

// History is what a store has of one user.
type History struct {
	store *Store
	user  user.ID
}

// Of returns a user's view of the store, in which other users' responses do not exist.
func (s *Store) Of(id user.ID) History { return History{s, id} }

// use finds a record, or nil, and marks it as the latest. What it returns never changes.
func (h History) use(key string) *record {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	a := h.store.accounts[h.user]
	if a == nil || a.records[key] == nil {
		return nil
	}
	a.recent.MoveToFront(a.records[key])
	return recordOf(a.records[key])
}

func recordOf(e *list.Element) *record { return e.Value.(*record) }

func keyOf(responseID string) string {
	if key, ok := strings.CutPrefix(responseID, responsePrefix); ok {
		return key
	}
	return ""
}

// Get returns a response in JSON, or nil.
func (h History) Get(id string) []byte {
	if r := h.use(keyOf(id)); r != nil {
		return r.body
	}
	return nil
}

// Delete reports whether there was such a response. Those that continue it keep their whole conversations.
func (h History) Delete(id string) bool {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	a := h.store.accounts[h.user]
	if a == nil || a.records[keyOf(id)] == nil {
		return false
	}
	h.store.drop(h.user, a.records[keyOf(id)])
	return true
}

// conversation returns all the items up to the end of a response, or nil.
func (h History) conversation(id string) []item {
	r := h.use(keyOf(id))
	if r == nil {
		return nil
	}
	items := []item{}
	for n := r.last; n != nil; n = n.parent {
		items = append(items, n.item)
	}
	slices.Reverse(items)
	return items
}

// output returns an item of a response's output.
func (h History) output(id string) (item, bool) {
	_, rest, _ := strings.Cut(id, "_")
	key, number, _ := strings.Cut(rest, "_")
	if r := h.use(key); r != nil {
		if at, err := strconv.Atoi(number); err == nil && at >= 0 && at < len(r.output) {
			return r.output[at].item, true
		}
	}
	return item{}, false
}

// put reports false, and drops nothing, if the response would not fit even alone.
func (h History) put(key string, body []byte, input, output []item) bool {
	s, r := h.store, &record{key: key, body: body, output: make([]*node, 0, len(output))}
	items, needed := slices.Concat(input, output), r.bytes()
	digests, last := make([]digest, len(items)), digest{}
	for i := range items {
		last = items[i].digestAfter(last)
		digests[i], needed = last, needed+items[i].bytes()
	}
	if needed > s.userLimit {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.accounts[h.user]
	if a == nil {
		a = &account{records: map[string]*list.Element{}, nodes: map[digest]*node{}}
		s.accounts[h.user] = a
	}
	for i, d := range digests {
		if a.nodes[d] == nil {
			a.nodes[d] = &node{item: items[i].clone(), digest: d, parent: r.last.hold()}
			s.charge(a, items[i].bytes())
		}
		if r.last = a.nodes[d]; i >= len(input) {
			r.output = append(r.output, r.last)
		}
	}
	r.last.hold()
	a.records[key] = a.recent.PushFront(r)
	for s.charge(a, r.bytes()); a.bytes > s.userLimit; {
		s.drop(h.user, a.recent.Back())
	}
	for s.bytes > s.limit {
		id := s.largest()
		s.drop(id, s.accounts[id].recent.Back())
	}
	return a.records[key] != nil
}

func (n *node) hold() *node {
	if n != nil {
		n.holders++
	}
	return n
}

func (s *Store) charge(a *account, bytes int64) { a.bytes, s.bytes = a.bytes+bytes, s.bytes+bytes }

func (s *Store) largest() (id user.ID) {
	var most int64
	for other, a := range s.accounts {
		if a.bytes > most {
			id, most = other, a.bytes
		}
	}
	return id
}

// drop removes a record, and the items that nothing else leads to.
func (s *Store) drop(id user.ID, e *list.Element) {
	a, r := s.accounts[id], recordOf(e)
	a.recent.Remove(e)
	delete(a.records, r.key)
	s.charge(a, -r.bytes())
	for n := r.last; n != nil; n = n.parent {
		if n.holders--; n.holders > 0 {
			break
		}
		delete(a.nodes, n.digest)
		s.charge(a, -n.bytes())
	}
	if len(a.records) == 0 {
		delete(s.accounts, id)
	}
}

func (it *item) digestAfter(before digest) digest {
	h := sha256.New()
	add := func(number int, data []byte) {
		var head [16]byte
		binary.BigEndian.PutUint64(head[:], uint64(number))
		binary.BigEndian.PutUint64(head[8:], uint64(len(data)))
		h.Write(head[:])
		h.Write(data)
	}
	add(int(it.kind), before[:])
	add(len(it.tools), nil)
	it.eachText(func(text *string) { add(0, []byte(*text)) })
	for _, c := range it.tools {
		add(0, strconv.AppendBool(nil, c.strict))
	}
	for _, image := range it.images {
		add(image.At, image.File)
	}
	return digest(h.Sum(nil))
}

// clone shares no string with a request, for one would keep its whole body in memory.
func (it item) clone() item {
	it.tools, it.images = slices.Clone(it.tools), slices.Clone(it.images)
	it.eachText(func(text *string) { *text = strings.Clone(*text) })
	return it
}
