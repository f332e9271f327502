package cluster

import (
	"context"
	"fmt"
	"io"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// RemotePlacement is where a densely packed weight or state starts. The offset is
// a multiple of devices.Alignment.
type RemotePlacement struct {
	Buffer *RemoteBuffer
	Offset int64
}

// RemoteProgram is a graph that is prepared on a [Remote]. Its calls must take turns.
type RemoteProgram struct {
	peer    *peer
	graph   *graph.Graph
	stream  *rpc.Stream
	in      protocol.Inbox
	out     *protocol.Outbox
	unhook  func() bool
	nextRun uint64
	broken  error
}

// Prepare readies g. Each of its weights and state must be placed, by name, in a
// buffer of this device and already hold its value. State overlaps nothing else.
func (r *Remote) Prepare(ctx context.Context, g *graph.Graph, placed map[string]RemotePlacement) (*RemoteProgram, error) {
	request, err := r.soleParticipant(g, placed)
	if err != nil {
		return nil, err
	}
	conn, err := r.connection(ctx)
	if err != nil {
		return nil, err
	}
	s, err := conn.Open(ctx)
	if err != nil {
		return nil, r.peer.blame(ctx, err)
	}
	p := &RemoteProgram{peer: r.peer, graph: g, stream: s, out: protocol.NewOutbox(s), unhook: s.AbortWith(r.peer.ctx)}
	if err := r.peer.blame(ctx, p.open(ctx, request)); err != nil {
		p.Free()
		return nil, err
	}
	return p, nil
}

// soleParticipant is a plan of one part, all of whose outputs come back.
func (r *Remote) soleParticipant(g *graph.Graph, placed map[string]RemotePlacement) (*protocol.Prepare, error) {
	encoded, err := g.MarshalBinary()
	part := protocol.Part{Device: r.info.Name, Graph: encoded, Placed: map[string]protocol.Placement{}}
	for name, at := range placed {
		if at.Buffer == nil || at.Buffer.remote != r {
			return nil, fmt.Errorf("tensor %q is not placed in a buffer of %s", name, r)
		}
		part.Placed[name] = protocol.Placement{Handle: at.Buffer.handle, Offset: at.Offset}
	}
	request := &protocol.Prepare{Epoch: protocol.NewToken(), Parts: []protocol.Part{part}, Routes: map[string][]int{}}
	for _, output := range g.Outputs() {
		request.Routes[output.Name()] = []int{protocol.Coordinator}
	}
	return request, err
}

func (p *RemoteProgram) open(ctx context.Context, request *protocol.Prepare) error {
	defer p.stream.AbortWith(ctx)()
	if err := rpc.Send(p.stream, &protocol.Request{Version: protocol.Version, Lease: p.peer.welcome.Lease, Prepare: request}); err != nil {
		return err
	}
	if _, err := protocol.Await(p.stream); err != nil {
		return err
	}
	if err := rpc.Send(p.stream, &protocol.Links{Addresses: []string{""}, Patience: p.peer.cluster.cfg.Timeout}); err != nil {
		return err
	}
	_, err := protocol.Await(p.stream)
	p.in = protocol.NewInbox(p.stream)
	return err
}

// Run computes the graph once, in one round trip, and returns its outputs in
// order. If ctx ends during a run, the program cannot run again.
func (p *RemoteProgram) Run(ctx context.Context, inputs Inputs) ([]graph.Data, error) {
	if p.broken != nil {
		return nil, p.broken
	}
	params, err := p.graph.Bind(inputs)
	if err != nil {
		return nil, err
	}
	defer p.stream.AbortWith(ctx)()
	// An outbox keeps its first error for Flush.
	_ = p.out.Add(protocol.Parcel{Kind: protocol.Start, Run: p.nextRun, Params: params}, nil)
	for _, input := range p.graph.Inputs() {
		_ = p.out.Add(protocol.Parcel{Kind: protocol.Tensor, Run: p.nextRun, Name: input.Name()}, inputs[input.Name()].Bytes)
	}
	p.nextRun++
	var outputs []graph.Data
	var last protocol.Parcel
	if err = p.out.Flush(); err == nil {
		outputs, last, err = p.collect(params)
	}
	switch {
	case err != nil:
		p.broken = p.peer.blame(ctx, err)
		return nil, p.broken
	case last.Error != nil:
		return nil, p.peer.blame(ctx, last.Error)
	}
	return outputs, nil
}

// collect reads a run's outputs, and the parcel that ends it.
func (p *RemoteProgram) collect(params []int64) (outputs []graph.Data, last protocol.Parcel, err error) {
	for due := p.graph.Outputs(); ; due = due[1:] {
		switch last, err = p.in.Next(); {
		case err != nil:
			return nil, last, err
		case last.Kind == protocol.Done && (len(due) == 0 || last.Error != nil):
			return outputs, last, nil //nolint:nilerr // the run failed and the stream did not, so the parcel tells
		case last.Error != nil:
			return nil, last, last.Error
		case last.Kind != protocol.Tensor || len(due) == 0 || last.Name != due[0].Name() || last.Size != due[0].Shape().At(params).Bytes(due[0].Type()):
			return nil, last, fmt.Errorf("it sent %d bytes of %.256q, which the run does not expect", last.Size, last.Name)
		}
		data, err := p.in.Bytes(last)
		if err != nil {
			return nil, last, err
		}
		outputs = append(outputs, due[0].Data(params, data))
	}
}

// Free returns when the worker has released the program's memory.
func (p *RemoteProgram) Free() {
	p.broken = ErrClosed
	p.stream.AbortWrite()
	_, _ = io.Copy(io.Discard, p.stream) // any end will do
	p.unhook()
}
