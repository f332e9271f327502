package cluster

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
	"github.com/weft/weft/split"
)

// deployment is a plan that is live on its workers, under one epoch.
type deployment struct {
	plan         *split.Plan
	graph        *graph.Graph
	depth        int
	relayed      []Relay
	participants []*participant
	transfers    map[string]split.Transfer
	fingerprint  atomic.Pointer[[32]byte] // once it has been asked for
	results      map[string]int           // each output's position, by the name of its transfer

	ctx     context.Context // ends when the deployment cannot go on
	fail    context.CancelCauseFunc
	leaving context.Context // ends when one of its workers asks to leave
	leave   context.CancelCauseFunc
	unhook  []func() bool
	tasks   sync.WaitGroup
	close   func()

	slots    chan struct{} // one for each run in flight
	mu       sync.Mutex
	attempts map[uint64]*attempt
	nextRun  uint64
}

// participant is one worker's place in a deployment.
type participant struct {
	peer    *peer
	prepare protocol.Prepare
	inputs  []split.Transfer
	stream  *rpc.Stream
	out     *protocol.Outbox
}

// maxInFlight is deep enough for any pipeline, and within what a worker queues.
const maxInFlight = protocol.MaxQueuedRuns / 4

// deploy prepares plan on workers that hold its weights, and links them.
func (p *Program) deploy(ctx context.Context, plan *split.Plan, table deviceTable) (*deployment, error) {
	d := &deployment{plan: plan, graph: p.graph, depth: plan.Depth(), attempts: map[uint64]*attempt{}}
	d.ctx, d.fail = context.WithCancelCause(p.ctx)
	d.close = sync.OnceFunc(d.shutDown)
	if err := d.lay(table, p.holdings); err != nil {
		d.close()
		return nil, err
	}
	d.watchPeers()
	err := d.eachParticipant(ctx, openParticipant)
	if err == nil {
		err = d.eachParticipant(ctx, d.linker(p.cluster))
	}
	if err != nil {
		d.close()
		return nil, err
	}
	for _, s := range d.participants {
		d.tasks.Go(func() { d.listen(s) })
	}
	return d, nil
}

// lay makes a participant of each worker, with its parts and routes.
func (d *deployment) lay(table deviceTable, held *holdings) error {
	epoch, layout := protocol.NewToken(), layoutOf(d.graph, d.plan)
	rankOf := map[int]int{split.Caller: protocol.Coordinator}
	for i, part := range d.plan.Parts {
		worker := table.peers[part.Device.Worker]
		rankOf[i] = slices.IndexFunc(d.participants, func(s *participant) bool { return s.peer == worker })
		if rankOf[i] < 0 {
			rankOf[i] = len(d.participants)
			d.participants = append(d.participants, &participant{peer: worker, prepare: protocol.Prepare{Epoch: epoch, Layout: layout, Rank: rankOf[i], Routes: map[string][]int{}}})
		}
		spec, err := encodePart(part, worker, held)
		if err != nil {
			return err
		}
		if d.plan.Parallel == split.Tensor {
			spec.Waiting = waitingInStep(d.plan, i)
		}
		prepare := &d.participants[rankOf[i]].prepare
		prepare.Parts = append(prepare.Parts, spec)
	}
	d.transfers, d.results = map[string]split.Transfer{}, map[string]int{}
	var runBytes int64
	for _, t := range d.plan.Transfers {
		d.transfers[t.Name] = t
		runBytes += t.Node.MaxBytes()
		if t.Node.Op() == graph.OpOutput {
			d.results[t.Name] = slices.Index(d.graph.Outputs(), t.Node)
		}
		d.route(t, rankOf)
	}
	d.slots = make(chan struct{}, min(1+protocol.MaxQueuedBytes/max(runBytes, 1), maxInFlight))
	return nil
}

func (d *deployment) route(t split.Transfer, rankOf map[int]int) {
	var to []int
	for _, part := range t.To {
		if !slices.Contains(to, rankOf[part]) {
			to = append(to, rankOf[part])
		}
	}
	if t.From != split.Caller {
		d.participants[rankOf[t.From]].prepare.Routes[t.Name] = to
		return
	}
	for _, index := range to {
		d.participants[index].inputs = append(d.participants[index].inputs, t)
	}
}

func encodePart(part split.Part, worker *peer, held *holdings) (protocol.Part, error) {
	encoded, err := part.Graph.MarshalBinary()
	spec := protocol.Part{Device: part.Device.Name, Graph: encoded, Placed: map[string]protocol.Placement{}}
	for _, n := range part.Graph.Nodes() {
		if h, ok := held.at(home{worker, part.Device.Name, n.Name()}); ok && n.Resident() {
			spec.Placed[n.Name()] = protocol.Placement{Handle: h.handle}
		}
	}
	return spec, err
}

// waitingInStep bounds the inputs that wait for a part that shares tensors. The
// others need its terms, so none gets more than a few exchanges ahead.
func waitingInStep(plan *split.Plan, part int) (bytes int64) {
	const exchanges = 4
	largest := map[int]int64{}
	for _, t := range plan.Transfers {
		if !slices.Contains(t.To, part) {
			continue
		}
		if t.From == split.Caller {
			bytes += t.Node.MaxBytes()
		} else {
			largest[t.From] = max(largest[t.From], t.Node.MaxBytes())
		}
	}
	for _, size := range largest {
		bytes += exchanges * size
	}
	return bytes
}

func (d *deployment) watchPeers() {
	d.leaving, d.leave = context.WithCancelCause(context.Background())
	for _, s := range d.participants {
		d.unhook = append(d.unhook,
			context.AfterFunc(s.peer.ctx, func() { d.fail(context.Cause(s.peer.ctx)) }),
			context.AfterFunc(s.peer.draining, func() { d.leave(fmt.Errorf("worker %s is shutting down", s.peer.name)) }))
	}
}

// eachParticipant does one step of setting up on every worker at once.
func (d *deployment) eachParticipant(ctx context.Context, step func(context.Context, *participant) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range d.participants {
		group.Go(func() error {
			ctx, cancel := within(ctx, s.peer.ctx)
			defer cancel()
			return s.peer.blame(ctx, step(ctx, s))
		})
	}
	return group.Wait()
}

func openParticipant(ctx context.Context, s *participant) (err error) {
	if s.stream, err = s.peer.conn.Open(ctx); err != nil {
		return err
	}
	defer s.stream.AbortWith(ctx)()
	s.out = protocol.NewOutbox(s.stream)
	if err := rpc.Send(s.stream, &protocol.Request{Version: protocol.Version, Lease: s.peer.welcome.Lease, Prepare: &s.prepare}); err != nil {
		return err
	}
	_, err = protocol.Await(s.stream)
	return err
}

func (d *deployment) linker(c *Cluster) func(context.Context, *participant) error {
	// A dead worker should be found by its heartbeats before its links give up.
	links := protocol.Links{Patience: c.cfg.Timeout + 2*protocol.BeatInterval, Others: c.roster.addresses()}
	for _, s := range d.participants {
		links.Addresses = append(links.Addresses, s.peer.linkAddress())
	}
	return func(ctx context.Context, s *participant) error {
		defer s.stream.AbortWith(ctx)()
		links := links
		if s.peer.links.unreliable() {
			links.Addresses = make([]string, len(d.participants))
		}
		if err := rpc.Send(s.stream, &links); err != nil {
			return err
		}
		response, err := protocol.Await(s.stream)
		for i, to := range d.participants {
			if slices.Contains(response.Relayed, i) {
				d.mu.Lock()
				d.relayed = append(d.relayed, Relay{From: s.peer.name, To: to.peer.name})
				d.mu.Unlock()
				c.log.Warn("one worker cannot reach another, so their tensors pass through here", "from", s.peer.name, "to", to.peer.name)
			}
		}
		return err
	}
}

// shutDown returns when each worker that is alive has freed its parts.
func (d *deployment) shutDown() {
	d.fail(ErrClosed)
	for _, unhook := range d.unhook {
		unhook()
	}
	for _, s := range d.participants {
		if s.stream != nil {
			s.stream.AbortWrite()
		}
	}
	d.tasks.Wait()
	for _, s := range d.participants {
		if s.stream != nil {
			s.drain()
		}
	}
}

// drain waits for the worker to end the stream, as it does once it has freed
// its parts.
func (s *participant) drain() {
	_, _ = io.Copy(io.Discard, s.stream) // any end will do
}

// creditScratch counts as free what a deployment that is still up would give back.
func (d *deployment) creditScratch(table deviceTable) {
	for _, part := range d.plan.Parts {
		for i, device := range table.devices {
			if d.ctx.Err() == nil && device.String() == part.Device.String() {
				table.devices[i].FreeMemory += part.ScratchBytes
			}
		}
	}
}

func (d *deployment) has(worker *peer) bool {
	return slices.ContainsFunc(d.participants, func(s *participant) bool { return s.peer == worker })
}

func (d *deployment) peerNamed(name string) *peer {
	for _, s := range d.participants {
		if s.peer.name == name {
			return s.peer
		}
	}
	return nil
}
