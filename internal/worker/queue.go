package worker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weft/weft/internal/net/protocol"
)

// queue holds a plan's unfinished runs. A run exists from its first mention,
// since another worker's tensor may overtake the coordinator's start.
type queue struct {
	ctx      context.Context
	parts    []*part
	maxBytes map[string]int64 // of each input
	readers  map[string]int   // of each input: the parts that take it
	budget   int64

	mu      sync.Mutex
	runs    map[uint64]*run
	oldest  uint64 // runs before it are over
	started uint64 // runs before it have begun
	queued  int64  // bytes of inputs
}

// run is one computation of the plan.
type run struct {
	id     uint64
	ctx    context.Context
	cancel context.CancelCauseFunc
	params []int64
	clock  *clock // nil unless the run is timed

	// Guarded by the queue's mutex.
	inputs     map[string]*slot // each from its first mention
	unfinished int
	bytes      int64
}

// slot is where an input arrives.
type slot struct {
	claimed bool
	filled  chan struct{}
	data    []byte
	taken   int // by this many parts
}

func newQueue(ctx context.Context, parts []*part) *queue {
	q := &queue{ctx: ctx, parts: parts, maxBytes: map[string]int64{}, readers: map[string]int{}, budget: protocol.MaxQueuedBytes, runs: map[uint64]*run{}}
	for _, part := range parts {
		for _, input := range part.graph.Inputs() {
			q.maxBytes[input.Name()] = input.MaxBytes()
			q.readers[input.Name()]++
		}
		q.budget += part.waitingBytes()
	}
	return q
}

// get returns a run, or nil if it is over.
func (q *queue) get(id uint64) (*run, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if id < q.oldest || q.runs[id] != nil {
		return q.runs[id], nil
	}
	if id-q.oldest >= protocol.MaxQueuedRuns {
		return nil, fmt.Errorf("%w: a program may have %d runs waiting", protocol.ErrCapacity, protocol.MaxQueuedRuns)
	}
	r := &run{id: id, inputs: map[string]*slot{}, unfinished: len(q.parts)}
	r.ctx, r.cancel = context.WithCancelCause(q.ctx)
	q.runs[id] = r
	return r, nil
}

// begin lets a run begin. Only the coordinator's reader calls it.
func (q *queue) begin(start protocol.Parcel) error {
	id := start.Run
	if id != q.started {
		return fmt.Errorf("run %d was started where run %d is next", id, q.started)
	}
	r, err := q.get(id)
	if err != nil {
		return err
	}
	q.started++
	r.params = start.Params
	if start.Timed {
		r.clock = &clock{zero: time.Now()}
	}
	for _, part := range q.parts {
		part.begun <- r
	}
	return nil
}

// cancel gives up a run, even one whose start is still on its way.
func (q *queue) cancel(id uint64) error {
	r, err := q.get(id)
	if r != nil {
		r.cancel(nil)
	}
	return err
}

// claim finds the slot for a tensor, or nil if its run is over.
func (q *queue) claim(id uint64, name string, size int64) (*slot, error) {
	most, known := q.maxBytes[name]
	if !known || size < 0 || size > most {
		return nil, fmt.Errorf("the plan has no input %.256q of %d bytes", name, size)
	}
	r, err := q.get(id)
	if r == nil {
		return nil, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	s := r.slot(name)
	switch {
	case r.unfinished == 0:
		return nil, nil
	case s.claimed:
		return nil, fmt.Errorf("input %q came twice in one run", name)
	case q.queued+size > q.budget:
		return nil, fmt.Errorf("%w: the inputs of waiting runs may hold %d bytes", protocol.ErrCapacity, q.budget)
	}
	s.claimed = true
	q.queued += size
	r.bytes += size
	return s, nil
}

// receive reads a tensor from the wire into its run.
func (q *queue) receive(in protocol.Inbox, parcel protocol.Parcel) error {
	s, err := q.claim(parcel.Run, parcel.Name, parcel.Size)
	if err != nil {
		return err
	}
	if s == nil {
		return in.Skip(parcel)
	}
	data, err := in.Bytes(parcel)
	if err == nil {
		s.fill(data)
	}
	return err
}

func (q *queue) slotOf(r *run, name string) *slot {
	q.mu.Lock()
	defer q.mu.Unlock()
	return r.slot(name)
}

// await returns an input of r once it has come to its slot.
func (q *queue) await(r *run, name string, s *slot) ([]byte, error) {
	select {
	case <-s.filled:
		return q.take(r, name, s), nil
	case <-r.ctx.Done():
		return nil, r.ctx.Err()
	}
}

// take lets go of an input once every part has it: a run of shared tensors
// receives far more in all than it holds at once.
func (q *queue) take(r *run, name string, s *slot) []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	data := s.data
	if s.taken++; s.taken == q.readers[name] {
		s.data = nil
		r.bytes -= int64(len(data))
		q.queued -= int64(len(data))
	}
	return data
}

// slot is where an input arrives. The caller holds the queue's mutex.
func (r *run) slot(name string) *slot {
	if r.inputs[name] == nil {
		r.inputs[name] = &slot{filled: make(chan struct{})}
	}
	return r.inputs[name]
}

func (s *slot) fill(data []byte) {
	s.data = data
	close(s.filled)
}

func (s *slot) isFilled() bool {
	select {
	case <-s.filled:
		return true
	default:
		return false
	}
}

// finish counts one part as done with r, and reports whether it was the last.
func (q *queue) finish(r *run) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r.unfinished--; r.unfinished > 0 {
		return false
	}
	delete(q.runs, r.id)
	q.oldest = r.id + 1
	q.queued -= r.bytes
	return true
}
