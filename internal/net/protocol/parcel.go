package protocol

import (
	"bufio"
	"io"
	"sync"
	"time"

	"github.com/weft/weft/rpc"
)

// Kind is what a parcel says.
type Kind uint8

// The kinds of parcel.
const (
	Start  Kind = iota + 1 // to a worker: Run begins, with Params
	Tensor                 // Size bytes of tensor Name follow, for rank To
	Cancel                 // to a worker: give up Run
	Done                   // to the coordinator: Run is over here, with or without Error
	Broken                 // to the coordinator: the plan cannot go on, because of Error
	Ping                   // on a link
)

// Parcel is a message within a plan. Runs are numbered from 0 and each rank
// computes them in that order.
type Parcel struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // msgpack reads the tag
	Kind     Kind
	Run      uint64
	Params   []int64
	Name     string
	Size     int64
	To       int
	Error    *Error
	Timed    bool // with Start: Done is to have Timings
	Timings  []Timing
}

// Timing is when some nodes of a part, which ran as one, began and ended, from
// the run's Start. With no nodes it is the part's whole run.
type Timing struct {
	_msgpack   struct{} `msgpack:",as_array"` //nolint:unused // msgpack reads the tag
	Part       int      // among those of the worker
	Nodes      []int
	Start, End time.Duration
}

// MaxTimedNodes keeps a run's timings within a frame. Later nodes go unreported.
const MaxTimedNodes = 1 << 16

// smallTensor is the most that is copied to share a write with its frame.
const smallTensor = 64 << 10

// Outbox gathers parcels for one stream, so that a run's travel together. It is
// safe for concurrent use. After an error it keeps failing.
type Outbox struct {
	mu      sync.Mutex
	stream  io.Writer
	pending []byte
	err     error
}

// NewOutbox returns an empty outbox for stream.
func NewOutbox(stream io.Writer) *Outbox { return &Outbox{stream: stream} }

// Add queues a parcel and its tensor's bytes. A large tensor goes out at once.
func (o *Outbox) Add(p Parcel, data []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.add(&p, data)
	return o.err
}

// Send adds a parcel and writes all that is queued.
func (o *Outbox) Send(p Parcel, data []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.add(&p, data)
	o.flush()
	return o.err
}

// Flush writes all that is queued.
func (o *Outbox) Flush() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.flush()
	return o.err
}

func (o *Outbox) add(p *Parcel, data []byte) {
	if o.err != nil {
		return
	}
	p.Size = int64(len(data))
	o.pending, o.err = rpc.Append(o.pending, p)
	if len(o.pending)+len(data) <= smallTensor {
		o.pending = append(o.pending, data...)
		return
	}
	o.flush()
	o.write(data)
}

func (o *Outbox) flush() {
	o.write(o.pending)
	o.pending = o.pending[:0]
}

func (o *Outbox) write(data []byte) {
	if o.err == nil && len(data) > 0 {
		_, o.err = o.stream.Write(data)
	}
}

// Inbox reads parcels from one stream.
type Inbox struct{ reader *bufio.Reader }

// NewInbox returns an inbox that takes over all reading from stream.
func NewInbox(stream io.Reader) Inbox { return Inbox{bufio.NewReaderSize(stream, 16<<10)} }

// Next returns the next parcel. After a Tensor, the caller calls Bytes or Skip.
func (in Inbox) Next() (p Parcel, err error) {
	err = rpc.Receive(in.reader, &p)
	return p, err
}

// Bytes reads a tensor, whose size the caller has checked.
func (in Inbox) Bytes(p Parcel) ([]byte, error) {
	data := make([]byte, p.Size)
	_, err := io.ReadFull(in.reader, data)
	return data, err
}

// Skip passes over a tensor.
func (in Inbox) Skip(p Parcel) error {
	_, err := io.CopyN(io.Discard, in.reader, p.Size)
	return err
}
