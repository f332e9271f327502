package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
)

// attempt is one try at a run, on one deployment.
type attempt struct {
	deployment *deployment
	id         uint64
	params     []int64
	done       chan struct{} // closed when no participant is working on it

	// Guarded by the deployment's mutex until done.
	outputs []graph.Data
	timings map[*participant][]protocol.Timing // nil unless the run is timed
	working int
	err     error
	// abandoned makes it no failure that the participants give up.
	abandoned bool
}

// failedAttempt returns an attempt that has failed before it started.
func (d *deployment) failedAttempt(err error) *attempt {
	f := &attempt{deployment: d, done: make(chan struct{}), err: err}
	close(f.done)
	return f
}

// launch sends each participant its start and its inputs as one message. Calls take turns.
func (d *deployment) launch(ctx context.Context, inputs Inputs, params []int64, timed bool) (*attempt, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	select {
	case d.slots <- struct{}{}:
	case <-d.ctx.Done():
		return d.failedAttempt(context.Cause(d.ctx)), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	f := &attempt{
		deployment: d, params: params, done: make(chan struct{}),
		outputs: make([]graph.Data, len(d.results)), working: len(d.participants),
	}
	if timed {
		f.timings = map[*participant][]protocol.Timing{}
	}
	d.mu.Lock()
	f.id = d.nextRun
	d.nextRun++
	d.attempts[f.id] = f
	d.mu.Unlock()
	for i, s := range d.participants {
		// An outbox keeps its first error for Flush.
		_ = s.out.Add(protocol.Parcel{Kind: protocol.Start, Run: f.id, Params: params, Timed: timed}, nil)
		for _, t := range s.inputs {
			_ = s.out.Add(protocol.Parcel{Kind: protocol.Tensor, Run: f.id, Name: t.Name, To: i}, inputs[t.Node.Name()].Bytes)
		}
		d.check(s, s.out.Flush())
	}
	return f, nil
}

// wait returns when every participant is done, so that after an error the run holds
// nothing. If ctx ends first, the participants finish giving up on their own.
func (f *attempt) wait(ctx context.Context) ([]graph.Data, error) {
	d := f.deployment
	select {
	case <-f.done:
	case <-d.ctx.Done():
	case <-ctx.Done():
		d.cancel(f.id)
		return nil, context.Cause(ctx)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case f.err != nil:
		return nil, f.err
	case f.working > 0:
		return nil, context.Cause(d.ctx)
	case f.abandoned:
		return nil, nil
	}
	return f.outputs, nil
}

func (f *attempt) abandon() {
	d := f.deployment
	d.mu.Lock()
	working := f.working > 0
	f.abandoned = f.abandoned || working
	d.mu.Unlock()
	if working {
		d.cancel(f.id)
	}
}

func (d *deployment) cancel(run uint64) {
	for _, s := range d.participants {
		if d.ctx.Err() == nil {
			d.check(s, s.out.Send(protocol.Parcel{Kind: protocol.Cancel, Run: run}, nil))
		}
	}
}

// settle waits until no run is in flight, and lets none start until resume is called,
// which is needed after an error too. The caller holds the program's turn.
func (d *deployment) settle(ctx context.Context) (resume func(), err error) {
	taken := 0
	resume = func() {
		for range taken {
			<-d.slots
		}
	}
	for ; taken < cap(d.slots); taken++ {
		select {
		case d.slots <- struct{}{}:
		case <-d.ctx.Done():
			return resume, context.Cause(d.ctx)
		case <-ctx.Done():
			return resume, context.Cause(ctx)
		}
	}
	return resume, nil
}

func (d *deployment) deliver(parcel protocol.Parcel, data []byte) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, output := d.attempts[parcel.Run], d.transfers[parcel.Name].Node
	if f == nil || output.Op() != graph.OpOutput || int64(len(data)) != output.Shape().At(f.params).Bytes(output.Type()) {
		return fmt.Errorf("it sent %d bytes of %s, which run %d does not expect", len(data), output, parcel.Run)
	}
	f.outputs[d.results[parcel.Name]] = output.Data(f.params, data)
	return nil
}

// finish counts a participant as done with a run. The first error is the run's, and
// cancels it on the other participants.
func (d *deployment) finish(from *participant, parcel protocol.Parcel) {
	var err error
	if parcel.Error != nil {
		if err = from.peer.blame(d.ctx, parcel.Error); isLoss(err) {
			d.fail(err)
		}
	}
	d.mu.Lock()
	f := d.attempts[parcel.Run]
	if f == nil {
		d.mu.Unlock()
		return
	}
	if f.timings != nil {
		f.timings[from] = parcel.Timings
	}
	first := err != nil && f.err == nil && (!f.abandoned || isLoss(err))
	if first {
		f.err = err
	}
	if f.working--; f.working == 0 {
		delete(d.attempts, f.id)
		close(f.done)
		<-d.slots
	}
	d.mu.Unlock()
	if first {
		d.cancel(f.id)
	}
}

// listen takes a participant's parcels until its stream ends.
func (d *deployment) listen(s *participant) {
	in := protocol.NewInbox(s.stream)
	for {
		parcel, err := in.Next()
		if err == nil {
			err = d.accept(s, in, parcel)
		}
		if err != nil {
			d.fail(s.peer.blame(d.ctx, err))
			s.drain()
			return
		}
	}
}

func (d *deployment) accept(from *participant, in protocol.Inbox, parcel protocol.Parcel) error {
	switch parcel.Kind {
	case protocol.Tensor:
		t, known := d.transfers[parcel.Name]
		if !known || parcel.Size < 0 || parcel.Size > t.Node.MaxBytes() || parcel.To < protocol.Coordinator || parcel.To >= len(d.participants) {
			return fmt.Errorf("it sent a tensor %.256q that the plan does not have", parcel.Name)
		}
		data, err := in.Bytes(parcel)
		if err != nil {
			return err
		}
		if parcel.To == protocol.Coordinator {
			return d.deliver(parcel, data)
		}
		d.check(d.participants[parcel.To], d.participants[parcel.To].out.Send(parcel, data))
		return nil
	case protocol.Done:
		d.finish(from, parcel)
		return nil
	case protocol.Broken:
		if parcel.Error != nil {
			return parcel.Error
		}
	}
	return errors.New("it sent a message that is not for a coordinator")
}

// check fails the deployment if a write to a participant has.
func (d *deployment) check(s *participant, err error) {
	if err != nil {
		d.fail(s.peer.blame(d.ctx, err))
	}
}
