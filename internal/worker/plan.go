package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// plan is this worker's rank in a coordinator's plan.
type plan struct {
	worker *Worker
	lease  *lease
	layout *protocol.Layout // may be nil
	rank   int
	routes map[string][]int
	parts  []*part
	queue  *queue

	ctx   context.Context // ends with the plan
	end   context.CancelCauseFunc
	tasks sync.WaitGroup

	coordinator *protocol.Outbox
	links       map[int]*protocol.Outbox // by rank; the coordinator relays to the others
}

// part is a prepared graph on one device.
type part struct {
	graph    *graph.Graph
	program  devices.Program
	device   *device
	hardware devices.Device
	charged  int64
	waiting  int64     // see protocol.Part
	begun    chan *run // has room for every run that the queue admits
}

// servePlan holds a plan until its stream ends.
func (l *lease) servePlan(ctx context.Context, s *rpc.Stream, r *protocol.Prepare) error {
	p := &plan{worker: l.worker, lease: l, layout: r.Layout, rank: r.Rank, routes: r.Routes, coordinator: protocol.NewOutbox(s), links: map[int]*protocol.Outbox{}}
	p.ctx, p.end = context.WithCancelCause(ctx)
	defer p.end(nil)
	if err := l.worker.checkPlan(r); err != nil {
		return err
	}
	if err := l.countPlan(1); err != nil {
		return err
	}
	defer func() { _ = l.countPlan(-1) }()
	defer p.freeParts()
	for _, spec := range r.Parts {
		if err := p.prepare(l, spec); err != nil {
			return err
		}
	}
	p.queue = newQueue(p.ctx, p.parts)
	if err := l.worker.register(r.Epoch, p); err != nil {
		return err
	}
	defer l.worker.unregister(r.Epoch)
	defer p.tasks.Wait()
	defer p.end(nil)
	if err := p.connect(s, r.Epoch); err != nil {
		return err
	}
	for _, part := range p.parts {
		p.tasks.Go(func() { p.execute(part) })
	}
	p.fail(p.obey(protocol.NewInbox(s)))
	return nil
}

func (l *lease) countPlan(change int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.plans+change > maxPlansInLease {
		return fmt.Errorf("%w: a client may have %d programs", protocol.ErrCapacity, maxPlansInLease)
	}
	l.plans += change
	return nil
}

func (w *Worker) register(epoch protocol.Token, p *plan) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.plans[epoch] != nil {
		return errors.New("the plan's epoch is in use")
	}
	w.plans[epoch] = p
	return nil
}

func (w *Worker) unregister(epoch protocol.Token) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.plans, epoch)
}

func (p *plan) prepare(l *lease, spec protocol.Part) error {
	d, err := p.worker.device(spec.Device)
	if err != nil {
		return err
	}
	g, err := graph.Decode(spec.Graph)
	if err != nil {
		return err
	}
	// The arena is charged first, so that an absurd graph allocates nothing.
	part := &part{graph: g, device: d, begun: make(chan *run, protocol.MaxQueuedRuns), waiting: spec.Waiting}
	part.charged = part.reservation()
	if part.hardware, err = d.charge(part.charged); err != nil {
		return err
	}
	p.parts = append(p.parts, part)
	placed, err := l.placements(d, part.hardware, g, spec.Placed)
	if err != nil {
		return err
	}
	if part.program, err = part.hardware.Prepare(g, placed); err != nil {
		return d.explain(part.hardware, err)
	}
	rest := max(part.program.WorkSize()-part.charged, 0)
	if _, err := d.charge(rest); err != nil {
		return err
	}
	part.charged += rest
	return nil
}

// reservation is the least that a part is charged: its arena, or what of one run's
// waiting inputs the queue's allowance does not cover.
func (part *part) reservation() int64 {
	return max(part.graph.Arena(devices.Alignment).Size, part.waitingBytes()-protocol.MaxQueuedBytes)
}

// waitingBytes is what one run may have in the queue. Inputs that take turns in
// the arena may all be waiting at once, unless the client says otherwise.
func (part *part) waitingBytes() (bytes int64) {
	for _, input := range part.graph.Inputs() {
		bytes += input.MaxBytes()
	}
	if part.waiting > 0 {
		return min(bytes, part.waiting)
	}
	return bytes
}

func (w *Worker) checkPlan(r *protocol.Prepare) error {
	if len(r.Parts) == 0 || len(r.Parts) > len(w.devices) {
		return fmt.Errorf("a plan with %d parts for %d devices", len(r.Parts), len(w.devices))
	}
	if r.Rank < 0 || r.Rank >= maxRanks {
		return fmt.Errorf("rank %d is beyond the limit of %d workers", r.Rank, maxRanks)
	}
	if r.Layout != nil && len(r.Layout.Data) > protocol.MaxLayoutBytes {
		return fmt.Errorf("a layout of %d bytes is beyond the limit of %d", len(r.Layout.Data), protocol.MaxLayoutBytes)
	}
	for name, ranks := range r.Routes {
		for _, rank := range ranks {
			if rank < protocol.Coordinator || rank >= maxRanks || len(ranks) > maxRanks {
				return fmt.Errorf("tensor %.256q is routed beyond the limit of %d workers", name, maxRanks)
			}
		}
	}
	return nil
}

func (p *plan) freeParts() {
	for _, part := range p.parts {
		if part.program != nil {
			part.program.Free()
		}
		part.device.refund(part.charged)
	}
}

// obey carries out the coordinator's parcels until one is wrong or they end.
func (p *plan) obey(in protocol.Inbox) error {
	for {
		parcel, err := in.Next()
		if err != nil {
			return err
		}
		switch parcel.Kind {
		case protocol.Start:
			err = p.queue.begin(parcel)
		case protocol.Tensor:
			err = p.queue.receive(in, parcel)
		case protocol.Cancel:
			err = p.queue.cancel(parcel.Run)
		default:
			err = fmt.Errorf("a message of kind %d is not for a worker", parcel.Kind)
		}
		if err != nil {
			return err
		}
	}
}

// fail tells the coordinator that the plan cannot go on, and ends its runs.
func (p *plan) fail(err error) {
	if p.ctx.Err() == nil {
		p.end(err)
		_ = p.coordinator.Send(protocol.Parcel{Kind: protocol.Broken, Error: protocol.Report(err)}, nil) // it may be gone
	}
}
