package cluster

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

// Move is a better plan that is being loaded, while the one in use goes on.
type Move struct {
	// Workers names those that will take a share, and have none now.
	Workers []string `json:"workers"`
	// Reason says why the plan is better, for people: the wording may change.
	Reason string `json:"reason"`
	// Done and Total count the bytes of the weights that it has to load.
	Done  int64 `json:"done_bytes"`
	Total int64 `json:"total_bytes"`
}

// Moving returns the move in progress, or nil.
func (p *Program) Moving() *Move {
	m := p.move.Load()
	if m == nil {
		return nil
	}
	progress := &Move{Workers: slices.Clone(m.newcomers), Reason: string(m.reason)}
	for _, n := range m.missing {
		if n.state {
			continue
		}
		if _, held := m.stage.holdings.at(n.home); held {
			progress.Done += n.size
		}
		progress.Total += n.size
	}
	return progress
}

// move takes a program from one plan to another, with its state. The old plan loses
// nothing until the new one is whole, so any failure leaves it running.
type move struct {
	program *Program
	old     *deployment
	plan    *split.Plan
	table   deviceTable
	reason  split.Reason

	newcomers []string
	// stage stands in for the program while plan is loaded. Of its holdings, only those
	// for the missing needs are its own.
	stage   *Program
	missing []need
	copies  []*stateCopy
	// next is plan's deployment once it is prepared, and live the one that took old's place.
	next, live *deployment
}

func (m *move) run() (err error) {
	p, c := m.program, m.program.cluster
	ctx, cancel := context.WithCancelCause(m.old.ctx)
	defer cancel(nil)
	if !c.placing.borrow(cancel) {
		return errGaveWay
	}
	defer c.placing.give()
	for _, name := range workersOf(m.plan) {
		worker := m.table.peers[name]
		if !m.old.has(worker) {
			m.newcomers = append(m.newcomers, name)
		}
		defer context.AfterFunc(worker.ctx, func() { cancel(context.Cause(worker.ctx)) })()
		defer context.AfterFunc(worker.draining, func() { cancel(errGaveWay) })()
	}
	if slices.ContainsFunc(m.newcomers, p.leavesToACopy) { // since the plan was made
		return errGaveWay
	}
	m.setStage()
	p.move.Store(m)
	defer p.move.Store(nil)
	c.log.Info("moving layers", "to", m.newcomers, "reason", m.reason)

	var pause time.Duration
	if err = m.prepare(ctx); err == nil {
		began := time.Now()
		err = m.switchOver(ctx)
		pause = time.Since(began)
	}
	p.sent.Add(m.stage.sent.Load())
	if err != nil {
		m.undo()
		return err
	}
	wanted := homesOf(needs(m.plan, m.table))
	p.holdings.release(func(h holding) bool { return !wanted[h.home] })
	p.moves.Add(1)
	c.roster.noteShares(m.table, m.newcomers, string(m.reason))
	c.log.Info("moved layers", "workers", workersOf(m.plan), "pause", pause.Round(time.Millisecond))
	return nil
}

func (m *move) setStage() {
	p := m.program
	m.stage = &Program{cluster: p.cluster, graph: p.graph, ctx: p.ctx, holdings: newHoldings(), hashes: p.hashes}
	for _, n := range needs(m.plan, m.table) {
		if h, held := p.holdings.at(n.home); held {
			m.stage.holdings.add(h)
		} else {
			m.missing = append(m.missing, n)
		}
	}
}

// prepare does all that can be done while runs go on.
func (m *move) prepare(ctx context.Context) (err error) {
	m.program.cluster.evictMirrors(m.gains(), m.table)
	if err := m.stage.load(ctx, m.plan, m.table); err != nil {
		return err
	}
	for _, n := range m.missing {
		if !n.state {
			continue
		}
		from, held := m.program.holdings.stateOf(n.node)
		to, made := m.stage.holdings.at(n.home)
		if !held || !made {
			return graph.ErrStateLost
		}
		m.copies = append(m.copies, newStateCopy(from, to))
	}
	// Where both plans' scratch memory does not fit, this waits for the switch.
	if m.next, err = m.stage.deploy(ctx, m.plan, m.table); err != nil && !errors.Is(err, devices.ErrOutOfMemory) {
		return err
	}
	// Each round copies what changed during the one before, so that little is left for the pause.
	const rounds, little = 4, 1 << 20
	for round, before := 0, int64(0); ; round++ {
		sent, err := m.copyState(ctx)
		if err != nil || sent <= little || round+1 == rounds || round > 0 && 2*sent > before {
			return err
		}
		before = sent
	}
}

// gains stands for the memory that the move takes while the old plan holds its own.
func (m *move) gains() *split.Plan {
	gains := new(split.Plan)
	for _, d := range m.table.devices {
		if i := slices.IndexFunc(m.plan.Parts, func(p split.Part) bool { return p.Device.String() == d.String() }); i >= 0 {
			gain := split.Part{Device: d, ScratchBytes: m.plan.Parts[i].ScratchBytes}
			for _, n := range m.missing {
				if n.peer.name == d.Worker && n.device == d.Name {
					gain.WeightBytes += n.size - n.onDisk
				}
			}
			gains.Parts = append(gains.Parts, gain)
		}
	}
	return gains
}

func (m *move) copyState(ctx context.Context) (int64, error) {
	const atOnce = 4
	var total atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, c := range m.copies {
		group.Go(func() error {
			sent, err := c.update(ctx)
			total.Add(sent)
			return err
		})
	}
	err := group.Wait()
	return total.Load(), err
}

// switchOver makes the new plan the one in use, between two runs.
func (m *move) switchOver(ctx context.Context) error {
	p := m.program
	if err := p.turn.take(ctx); err != nil {
		return err
	}
	defer p.turn.give()
	resume, err := m.old.settle(ctx)
	defer resume()
	if err != nil {
		return err
	}
	if _, err := m.copyState(ctx); err != nil {
		return err
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if m.next == nil {
		if err := m.deployInPlace(); err != nil {
			return err
		}
	} else if err := context.Cause(m.next.ctx); err != nil {
		return err
	}
	p.holdings.addAll(m.stage.holdings)
	p.latest = m.plan
	m.replaceOld(m.next)
	return nil
}

// deployInPlace prepares the new plan in the old one's scratch memory. If that fails
// it prepares the old one again, whose weights and state are all still there.
func (m *move) deployInPlace() (err error) {
	p := m.program
	m.old.fail(errReplaced)
	m.old.close()
	if m.next, err = m.stage.deploy(p.ctx, m.plan, m.table); err != nil {
		if again, err := p.deploy(p.ctx, m.old.plan, m.table); err == nil { // else the next run recovers
			m.replaceOld(again)
		}
	}
	return err
}

func (m *move) replaceOld(d *deployment) {
	m.program.current.Store(d) // first, so that the program is never seen as interrupted
	m.old.fail(errReplaced)
	m.old.close()
	m.program.goLive(d)
	m.live = d
}

// undo frees what the move has loaded.
func (m *move) undo() {
	if m.next != nil {
		m.next.close()
	}
	own := homesOf(m.missing)
	m.stage.holdings.release(func(h holding) bool { return own[h.home] })
}
