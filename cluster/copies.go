package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/weft/weft/split"
)

var (
	// ErrNoCopy is returned by [Program.Copy] when no other devices could hold the graph
	// and give the same bits.
	ErrNoCopy = errors.New("there is no place for another copy")
	// ErrRetired is the error of runs on a copy that has left its work to the others.
	ErrRetired = errors.New("this copy of the program has retired")
)

// Copy loads the graph again, with a state of its own, on devices and cores that p and
// its copies do not use. The copy gives the same bits. It is handed to adopt, and closed
// again if that fails. There are none under [Config.Spread] or [Config.Pins].
//
// From then on p and its copies are equals. While another is left, one retires in place
// of recovering from a loss, and when another program needs its memory. Its runs then
// fail with [ErrRetired], and it must still be closed.
func (p *Program) Copy(ctx context.Context, adopt func(*Program) error) error {
	// This first look takes no turn, so that asking again and again holds up nobody.
	if _, _, err := p.planCopy(ctx); err != nil {
		return err
	}
	c := p.cluster
	if err := c.placing.take(ctx); err != nil {
		return err
	}
	placed := sync.OnceFunc(c.placing.give)
	defer placed()
	plan, table, err := p.planCopy(ctx)
	if err != nil {
		return err
	}
	twin, err := c.compileBy(p.graph, func(twin *Program) error {
		twin.hashes = p.hashes.clone()
		if !c.copies.enter(p, twin) {
			return ErrRetired
		}
		placed() // whoever plans next ends this load, and need not wait for it
		ctx, cancel := within(ctx, twin.ctx)
		defer cancel()
		return twin.install(ctx, plan, table)
	})
	if err != nil {
		return err
	}
	if err := adopt(twin); err != nil {
		_ = twin.Close() // the first error is the one to tell
		return err
	}
	c.copies.setReady(twin)
	return nil
}

func (p *Program) planCopy(ctx context.Context) (*split.Plan, deviceTable, error) {
	c := p.cluster
	if c.cfg.Spread {
		return nil, deviceTable{}, ErrNoCopy
	}
	table, err := c.survey(ctx)
	if err != nil {
		return nil, table, err
	}
	// Another release may have other kernels, and so other bits.
	release := p.current.Load().participants[0].peer.welcome.Release
	table.devices = slices.DeleteFunc(table.devices, func(d split.Device) bool { return table.peers[d.Worker].welcome.Release != release })
	var plans []*split.Plan
	for _, sibling := range c.copies.familyOf(p) {
		d := sibling.current.Load()
		mixed := slices.ContainsFunc(d.participants, func(s *participant) bool { return s.peer.welcome.Release != release })
		if mixed || d.ctx.Err() != nil || d.leaving.Err() != nil { // one that must move may need the room itself
			return nil, table, ErrNoCopy
		}
		plans = append(plans, d.plan)
	}
	if plan := split.Copy(p.graph, table.devices, c.options(nil), plans); plan != nil {
		return plan, table, nil
	}
	return nil, table, ErrNoCopy
}

// clone holds a copy to the weights of the program that it is made from.
func (h *weightHashes) clone() *weightHashes {
	h.mu.Lock()
	defer h.mu.Unlock()
	twin := &weightHashes{memo: h.memo, known: maps.Clone(h.known), loads: 1, firstWhole: 1}
	for name, known := range twin.known {
		known.load = 1
		twin.known[name] = known
	}
	return twin
}

// Retire ends a program's runs with [ErrRetired], unless it is the last of its copies.
// It reports whether the program has retired.
func (p *Program) Retire() bool { return p.cluster.copies.retire(p, nil) }

// RetireIfLost is Retire for a program that has lost a worker, with no run to find that out.
func (p *Program) RetireIfLost() {
	for _, s := range p.current.Load().participants {
		if loss := context.Cause(s.peer.ctx); isLoss(loss) {
			p.cluster.copies.retire(p, loss)
		}
	}
}

// Retired reports whether the program has left its work to its copies.
func (p *Program) Retired() bool { return errors.Is(context.Cause(p.ctx), ErrRetired) }

// copyRegistry has the programs that are copies or have had some, oldest first, until they are closed.
type copyRegistry struct {
	mu      sync.Mutex
	members []*familyMember
	latest  int // the last family's number
}

type familyMember struct {
	*Program
	family int
	ready  bool // it is loaded, and its owner gives it work
}

func (m *familyMember) serving() bool { return m.ready && m.ctx.Err() == nil }

func (r *copyRegistry) find(p *Program) *familyMember {
	if i := slices.IndexFunc(r.members, func(m *familyMember) bool { return m.Program == p }); i >= 0 {
		return r.members[i]
	}
	return nil
}

// enter reports false if the original has ended.
func (r *copyRegistry) enter(original, twin *Program) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if original.ctx.Err() != nil {
		return false
	}
	m := r.find(original)
	if m == nil {
		r.latest++
		m = &familyMember{Program: original, family: r.latest, ready: true}
		r.members = append(r.members, m)
	}
	r.members = append(r.members, &familyMember{Program: twin, family: m.family})
	return true
}

func (r *copyRegistry) setReady(p *Program) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.find(p); m != nil {
		m.ready = true
	}
}

func (r *copyRegistry) forget(p *Program) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.members = slices.DeleteFunc(r.members, func(m *familyMember) bool { return m.Program == p })
}

// familyOf lists p and its copies that serve.
func (r *copyRegistry) familyOf(p *Program) []*Program {
	r.mu.Lock()
	defer r.mu.Unlock()
	family, own := []*Program{p}, r.find(p)
	for _, m := range r.members {
		if own != nil && m != own && m.family == own.family && m.serving() {
			family = append(family, m.Program)
		}
	}
	return family
}

func (r *copyRegistry) hasHeir(p *Program) bool {
	own := r.find(p)
	return own != nil && slices.ContainsFunc(r.members, func(m *familyMember) bool { return m != own && m.family == own.family && m.serving() })
}

// retire decides under the lock, so that two copies that are lost together do not each
// leave the work to the other. A loss, if that is the cause, counts as a recovery.
func (r *copyRegistry) retire(p *Program, loss error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch own := r.find(p); {
	case own == nil || p.ctx.Err() != nil:
	case !own.ready || r.hasHeir(p):
		if loss != nil && own.ready {
			p.cluster.log.Warn("a copy's work goes on in another", "reason", loss)
			p.recoveries.Add(1)
		}
		p.stop(ErrRetired)
	case loss != nil: // p will plan again, and a copy that is still loading might not match it then
		for _, m := range r.members {
			if m != own && m.family == own.family {
				m.stop(ErrRetired)
			}
		}
	}
	return p.Retired()
}

// spares lists the copies that serve beside an older one, and those that do not serve.
func (r *copyRegistry) spares() (serving, others []*Program) {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := map[int]bool{}
	for _, m := range r.members {
		switch {
		case !m.serving():
			others = append(others, m.Program)
		case seen[m.family]:
			serving = append(serving, m.Program)
		default:
			seen[m.family] = true
		}
	}
	return serving, others
}

// surveyWithoutCopies is survey with the memory of spare copies counted as free, so that
// no plan depends on how busy another program is. It ends any copy that is still loading.
// own is the program that plans, whose turn the caller holds, or nil.
func (c *Cluster) surveyWithoutCopies(ctx context.Context, own *Program) (deviceTable, error) {
	spares, others := c.copies.spares()
	for _, p := range others {
		if p != own {
			c.evict(p)
		}
	}
	table, err := c.survey(ctx)
	table.lent = map[string]int64{}
	for _, p := range spares {
		for _, part := range p.Plan().Parts {
			table.lent[part.Device.String()] += part.Bytes()
		}
	}
	for i, d := range table.devices {
		// A part's scratch memory is a bound, and it may hold less.
		table.lent[d.String()] = min(table.lent[d.String()], d.Memory-d.FreeMemory)
		table.devices[i].FreeMemory += table.lent[d.String()]
	}
	return table, err
}

// evictCopies frees the memory that a plan over table has counted on.
func (c *Cluster) evictCopies(plan *split.Plan, table deviceTable) {
	spares, _ := c.copies.spares()
	for _, part := range plan.Parts {
		name := part.Device.String()
		if lent := table.lent[name]; lent == 0 || part.Bytes() <= part.Device.FreeMemory-lent {
			continue
		}
		for _, p := range spares {
			if slices.ContainsFunc(p.Plan().Parts, func(held split.Part) bool { return held.Device.String() == name }) {
				c.evict(p)
			}
		}
	}
}

// evictAllCopies is for a plan that found less memory than it had counted on.
func (c *Cluster) evictAllCopies() {
	spares, _ := c.copies.spares()
	for _, p := range spares {
		c.evict(p)
	}
}

// evict returns once a copy's memory is free, unless it has become the last.
func (c *Cluster) evict(p *Program) {
	if p.Retire() {
		_ = p.Close() // it only frees memory
	}
}

// leavesToACopy reports whether another copy of the program is on a worker, or may be loading there.
func (p *Program) leavesToACopy(worker string) bool {
	r := &p.cluster.copies
	r.mu.Lock()
	defer r.mu.Unlock()
	own := r.find(p)
	return own != nil && slices.ContainsFunc(r.members, func(m *familyMember) bool {
		return m != own && m.family == own.family && m.ctx.Err() == nil && (!m.ready || slices.Contains(workersOf(m.Plan()), worker))
	})
}
