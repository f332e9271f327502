package worker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/net/protocol"
)

// execute computes a part's share of each run in turn, until the plan ends.
func (p *plan) execute(part *part) {
	ports := &ports{plan: p, graph: part.graph, inStep: part.waiting > 0 && part.hardware.Info().Kind == "cpu", poller: newPoller()}
	defer ports.poller.close()
	ports.warmer, _ = part.program.(devices.Warmer)
	for r := p.next(part, nil); r != nil; r = p.next(part, nil) {
		p.executeBurst(part, ports, r)
	}
}

// executeBurst computes r, and then runs that follow it without a pause.
func (p *plan) executeBurst(part *part, ports *ports, r *run) {
	if ports.inStep {
		processors.step(1)
		defer processors.step(-1)
	}
	pause := time.NewTimer(stepPause)
	defer pause.Stop()
	for ; r != nil; r = p.next(part, pause.C) {
		ports.run = r
		if err := part.compute(r, ports); err != nil {
			r.cancel(fmt.Errorf("%s: %w", part.device.name, err))
		}
		if p.queue.finish(r) {
			p.report(r)
		}
		ports.letSend()
		pause.Reset(stepPause)
		ports.pollUntil(func() bool { return len(part.begun) > 0 })
	}
}

// next waits for a part's next run. It returns nil if the time or the plan ends first.
func (p *plan) next(part *part, timeUp <-chan time.Time) *run {
	select {
	case r := <-part.begun:
		return r
	case <-timeUp:
	case <-p.ctx.Done():
	}
	return nil
}

func (part *part) compute(r *run, ports *ports) error {
	if err := part.graph.CheckParams(r.params); err != nil {
		return err
	}
	var use devices.Ports = ports
	if r.clock != nil {
		timed := &timedPorts{ports: ports, part: slices.Index(ports.plan.parts, part)}
		defer timed.finish(time.Now())
		use = timed
	}
	if err := part.program.Compute(r.ctx, r.params, use); err != nil {
		return part.device.explain(part.hardware, err)
	}
	return nil
}

// report tells the coordinator that a run is over. The last outputs go with it.
func (p *plan) report(r *run) {
	err := context.Cause(r.ctx)
	r.cancel(nil)
	p.worker.counters.runs.Add(1)
	if err != nil {
		p.worker.counters.failedRuns.Add(1)
	}
	if p.ctx.Err() != nil {
		return
	}
	done := protocol.Parcel{Kind: protocol.Done, Run: r.id, Error: protocol.Report(err)}
	if r.clock != nil {
		done.Timings = r.clock.timings
	}
	if err := p.coordinator.Send(done, nil); err != nil {
		p.end(err)
	}
}
