package worker

import (
	"bytes"
	"runtime"
	"slices"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
)

// ports connects a part's inputs and outputs to the run that it is computing.
type ports struct {
	plan   *plan
	graph  *graph.Graph
	inStep bool
	poller *poller
	warmer devices.Warmer // may be nil
	run    *run
	dirty  []*protocol.Outbox
}

func (p *ports) Receive(input *graph.Node) ([]byte, error) {
	s := p.plan.queue.slotOf(p.run, input.Name())
	p.pollUntil(func() bool { return s.isFilled() || p.run.ctx.Err() != nil })
	return p.plan.queue.await(p.run, input.Name(), s)
}

func (p *ports) Send(output *graph.Node, data []byte) error {
	for _, rank := range p.plan.routes[output.Name()] {
		if err := p.sendTo(rank, output.Name(), data); err != nil {
			return err
		}
	}
	next := p.graph.Node(output.Index() + 1)
	if next != nil && next.Op() == graph.OpOutput {
		return nil
	}
	// Outputs in a row go as one message; the very last with the run's report.
	reportFollows := next == nil && len(p.plan.parts) == 1
	for _, out := range p.dirty {
		if out != p.plan.coordinator || !reportFollows {
			if err := out.Flush(); err != nil {
				return p.plan.broken(err)
			}
		}
	}
	p.dirty = p.dirty[:0]
	p.letSend()
	return nil
}

// letSend lets the goroutines that put written bytes on the wire run now, where
// they have no processor of their own.
func (p *ports) letSend() {
	if p.inStep {
		runtime.Gosched()
	}
}

func (p *ports) sendTo(rank int, name string, data []byte) error {
	if rank == p.plan.rank {
		s, err := p.plan.queue.claim(p.run.id, name, int64(len(data)))
		if s != nil {
			s.fill(bytes.Clone(data))
		}
		return err
	}
	out := p.plan.links[rank]
	if out == nil {
		out = p.plan.coordinator
	}
	if !slices.Contains(p.dirty, out) {
		p.dirty = append(p.dirty, out)
	}
	if err := out.Add(protocol.Parcel{Kind: protocol.Tensor, Run: p.run.id, Name: name, To: rank}, data); err != nil {
		return p.plan.broken(err)
	}
	return nil
}
