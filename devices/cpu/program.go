package cpu

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/pool"
	"github.com/weft/weft/devices/cpu/internal/vector"
	"github.com/weft/weft/graph"
)

// timeSlice is how long a run keeps the device once another user waits for it.
const timeSlice = 2 * time.Millisecond

type step struct {
	kernel kernel
	result *layout
	nodes  []*graph.Node // more than one if the kernel has taken on those that follow
	port   bool          // it runs without the turn, and even if it is empty
}

type program struct {
	device       *Device
	vector       *vector.Kernels
	graph        *graph.Graph
	steps        []step
	layouts      []*layout
	arena        []byte
	shared       []byte // the work buffer, in two parts:
	table        []byte // of the angles in anglesOf
	work         []byte // for any step, while it runs
	size         int64
	regions      []*region
	firstWeights [][]byte // see Warm
	buffers      []*buffer
	copies       []*buffer     // of sealed weights that another program has in another form
	idle         chan struct{} // holds a token unless the program is in use

	// Guarded by device.mu.
	running, freed bool
	pinned         []*buffer // freed during this run

	// The run in progress.
	ctx       context.Context
	params    []int64
	ports     devices.Ports
	timer     devices.Timer // or nil
	hasTurn   bool
	contested time.Time // when another user was first seen waiting
	anglesOf  *angles
	warming   warming
	failure   atomic.Pointer[error]
}

var errProgramFreed = fmt.Errorf("cannot run the program: %w", devices.ErrFreed)

func (p *program) WorkSize() int64 { return p.size }

func (p *program) Compute(ctx context.Context, params []int64, ports devices.Ports) error {
	select {
	case <-p.idle:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { p.idle <- struct{}{} }()
	if err := p.begin(); err != nil {
		return err
	}
	defer p.end()
	if err := p.graph.CheckParams(params); err != nil {
		return err
	}
	p.ctx, p.ports, p.params = ctx, ports, append(p.params[:0], params...)
	p.timer, _ = ports.(devices.Timer)
	for _, l := range p.layouts {
		l.bind(p.params)
	}
	for i := range p.steps {
		if err := p.perform(&p.steps[i]); err != nil {
			return err
		}
	}
	return nil
}

func (p *program) perform(s *step) error {
	if err := p.ctx.Err(); err != nil {
		return err
	}
	if s.port {
		p.giveTurn()
		return s.kernel.run()
	}
	if s.result.empty() {
		return nil
	}
	if !p.hasTurn || p.device.turns.wanted() {
		if err := p.takeTurn(); err != nil {
			return err
		}
	}
	err := p.compute(s)
	if err != nil && errors.Is(err, devices.ErrIndex) {
		return fmt.Errorf("%s: %w", s.nodes[0], err)
	}
	return err
}

func (p *program) compute(s *step) error {
	if p.timer == nil {
		return s.kernel.run()
	}
	start := time.Now()
	err := s.kernel.run()
	p.timer.Computed(s.nodes, start, time.Now())
	return err
}

// takeTurn gets the turn, or goes to the back of the queue if its time is up.
func (p *program) takeTurn() error {
	if p.hasTurn {
		if p.contested.IsZero() {
			p.contested = time.Now()
		}
		if time.Since(p.contested) < timeSlice && p.device.turns.resumed.Load() == nil {
			return nil
		}
		p.giveTurn()
	}
	if err := p.device.turns.takeUnpaused(p.ctx); err != nil {
		return err
	}
	p.hasTurn, p.contested = true, time.Time{}
	p.device.pool.SetBusy(true)
	return nil
}

func (p *program) giveTurn() {
	if p.hasTurn {
		p.hasTurn = false
		p.device.pool.SetBusy(false)
		p.device.turns.give()
	}
}

// spread does a task whose units take about cost nanoseconds each.
func (p *program) spread(task pool.Task, units int, cost float64) error {
	err := p.device.pool.Run(p.ctx, task, units, cost)
	if p.failure.Load() != nil {
		return *p.failure.Swap(nil)
	}
	if err == nil {
		return p.ctx.Err() // a task may have given up on a long unit
	}
	return err
}

// inRange checks an index within a task, and fails the task if it is bad.
func (p *program) inRange(what string, index int32, count int) bool {
	if index >= 0 && int(index) < count {
		return true
	}
	if p.failure.Load() == nil {
		p.fail(indexError(what, index, count))
	}
	return false
}

// fail makes the task in progress return an error.
func (p *program) fail(err error) { p.failure.Store(&err) }

func indexError(what string, index int32, count int) error {
	return fmt.Errorf("%w: %s %d is not from 0 to %d", devices.ErrIndex, what, index, count-1)
}

// begin keeps the program's buffers from being released until end.
func (p *program) begin() error {
	p.device.mu.Lock()
	defer p.device.mu.Unlock()
	switch {
	case p.device.closed:
		return errClosed
	case p.freed:
		return errProgramFreed
	}
	p.device.programs[p] = struct{}{}
	p.running = true
	return nil
}

func (p *program) end() {
	p.giveTurn()
	p.ctx, p.ports, p.timer, p.anglesOf, p.warming = nil, nil, nil, nil, warming{weights: p.firstWeights}
	p.device.mu.Lock()
	defer p.device.mu.Unlock()
	p.running = false
	for _, b := range p.pinned {
		b.pins--
		b.releaseIfUnused()
	}
	p.pinned = nil
}

func (p *program) Free() {
	<-p.idle
	defer func() { p.idle <- struct{}{} }()
	for _, r := range p.regions {
		r.drop()
	}
	for _, b := range p.copies {
		b.Free()
	}
	p.device.mu.Lock()
	defer p.device.mu.Unlock()
	for _, b := range p.buffers {
		delete(b.programs, p)
	}
	delete(p.device.programs, p)
	p.device.release(p.arena)
	p.device.release(p.shared)
	p.freed = true
	p.arena, p.shared, p.steps, p.regions, p.buffers, p.copies = nil, nil, nil, nil, nil, nil
}
