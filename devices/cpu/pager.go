package cpu

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/graph"
)

const (
	// diskReaders is how many experts are read at once, which a solid-state disk needs to reach its speed.
	diskReaders = 8
	// usesPerExpert is how many uses the counts reach, on average, before they are halved.
	// So the experts that are kept follow a change of subject within some hundreds of tokens.
	usesPerExpert = 16
)

// pager keeps the most used experts of a stack in a buffer's slots. The device's turn guards it.
type pager struct {
	devices.Paging
	buffer *buffer
	source io.ReaderAt

	// These are set by the first program that uses it.
	typ    graph.Type
	cols   int
	kernel matmul.Kernel

	slots  []slot
	slotOf []int32 // by expert; −1 if it has none
	uses   []int   // by expert
	total  int     // of uses
	round  int64   // counts the calls of newRound
}

// slot is the room of one expert.
type slot struct {
	data    []byte
	expert  int32 // −1 if it is empty
	round   int64 // the latest in which it was needed
	arrival sync.WaitGroup
	err     error // of its read, once that has ended
}

// Page implements [devices.Pager].
func (d *Device) Page(source io.ReaderAt, paging devices.Paging) (devices.Buffer, error) {
	if err := paging.Check(); err != nil {
		return nil, err
	}
	memory, err := d.Alloc(paging.Kept * paging.ExpertBytes)
	if err != nil {
		return nil, err
	}
	b := memory.(*buffer)
	b.pager = &pager{Paging: paging, buffer: b, source: source, slots: make([]slot, paging.Kept), slotOf: make([]int32, paging.Experts), uses: make([]int, paging.Experts)}
	for i := range b.pager.slots {
		b.pager.slots[i].data, b.pager.slots[i].expert = b.data[int64(i)*paging.ExpertBytes:][:paging.ExpertBytes], -1
	}
	for expert := range b.pager.slotOf {
		b.pager.slotOf[expert] = -1
	}
	b.Seal()
	return b, nil
}

// serve readies the pager for a weight. The caller has the turn.
func (p *pager) serve(n *graph.Node) error {
	if p == nil || !n.Paged() || devices.PagingOf(n) != p.Paging || p.cols != 0 && (p.typ != n.Type() || p.cols != int(n.Shape()[0])) {
		return errors.New("the weight and its buffer are not paged alike")
	}
	if p.cols == 0 {
		p.typ, p.cols, p.kernel = n.Type(), int(n.Shape()[0]), matmul.For(p.buffer.device.tier, n.Type(), true)
	}
	return nil
}

func (p *pager) matrix(s *slot) matmul.Matrix {
	stride := int(p.typ.RowBytes(int64(p.cols)))
	return matmul.Matrix{Data: s.data, Cols: p.cols, Rows: len(s.data) / stride, Stride: stride}
}

// count notes that some rows chose an expert.
func (p *pager) count(expert int32, rows int) {
	p.uses[expert] += rows
	if p.total += rows; p.total > usesPerExpert*len(p.uses) {
		for i := range p.uses {
			p.uses[i] /= 2
		}
		p.total /= 2
	}
}

func (p *pager) has(expert int32) bool { return p.slotOf[expert] >= 0 }

// newRound lets the slots that were needed so far go to other experts.
func (p *pager) newRound() { p.round++ }

// need keeps an expert until the next round, and starts to read it if it must. It
// reports false if every slot is needed already.
func (p *pager) need(expert int32) bool {
	if p.has(expert) {
		p.slots[p.slotOf[expert]].round = p.round
		return true
	}
	victim, fewest := -1, 0
	for i := range p.slots {
		uses := -1
		if s := &p.slots[i]; s.round == p.round {
			continue
		} else if s.expert >= 0 {
			uses = p.uses[s.expert]
		}
		if victim < 0 || uses < fewest {
			victim, fewest = i, uses
		}
	}
	if victim < 0 {
		return false
	}
	s := &p.slots[victim]
	p.empty(s)
	s.expert, s.round, p.slotOf[expert] = expert, p.round, int32(victim)
	if s.err = p.buffer.pin(); s.err == nil { // the read may outlast the run
		s.arrival.Add(1)
		p.buffer.device.disk.reads() <- expertRead{p, s}
	}
	return true
}

func (p *pager) empty(s *slot) {
	if s.arrival.Wait(); s.expert >= 0 {
		p.slotOf[s.expert], s.expert = -1, -1
	}
}

// await returns an expert that is needed in this round. Any thread may call it.
func (p *pager) await(expert int32) (matmul.Matrix, error) {
	s := &p.slots[p.slotOf[expert]]
	s.arrival.Wait()
	return p.matrix(s), s.err
}

// forgetFailures has the experts whose reads failed read again, when they are next needed.
func (p *pager) forgetFailures() {
	for i := range p.slots {
		s := &p.slots[i]
		if s.arrival.Wait(); s.err != nil {
			p.empty(s)
		}
	}
}

type expertRead struct {
	pager *pager
	slot  *slot
}

func (r expertRead) do(scratch *matmul.Scratch) {
	p, s := r.pager, r.slot
	defer s.arrival.Done()
	defer p.buffer.unpin()
	if n, err := p.source.ReadAt(s.data, int64(s.expert)*p.ExpertBytes); n < len(s.data) {
		s.err = fmt.Errorf("reading expert %d from its disk: %w", s.expert, err)
		return
	}
	w := p.matrix(s)
	p.kernel.Pack(w, 0, w.Rows, scratch)
}

// disk has the goroutines that read a device's experts. They start with the first read.
// The device's turn guards it.
type disk struct {
	queue   chan expertRead
	readers sync.WaitGroup
}

func (d *disk) reads() chan<- expertRead {
	if d.queue == nil {
		d.queue = make(chan expertRead, 256)
		for range diskReaders {
			d.readers.Go(func() {
				scratch := new(matmul.Scratch)
				for read := range d.queue {
					read.do(scratch)
				}
			})
		}
	}
	return d.queue
}

func (d *disk) close() {
	if d.queue != nil {
		close(d.queue)
		d.readers.Wait()
	}
}
