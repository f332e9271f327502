package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/split"
)

// MirrorSite says where the state on one device is mirrored.
type MirrorSite struct {
	Of, On split.Device
	Bytes  int64
	// Missing, if not empty, is why there is no mirror, for people. On is then zero.
	Missing string
}

// PlanMirrors returns where [Program.Mirror] would put the state of a plan that is
// not loaded yet, in the memory that it and the plans beside it leave.
func (c *Cluster) PlanMirrors(ctx context.Context, plan *split.Plan, beside ...*split.Plan) ([]MirrorSite, error) {
	table, err := c.surveyBesideMirrors(ctx)
	for _, p := range append([]*split.Plan{plan}, beside...) {
		for _, part := range p.Parts {
			table.take(part.Device, part.Bytes())
		}
	}
	var sites []MirrorSite
	for _, part := range plan.Parts {
		if why := c.whyNoMirrors(); part.StateBytes > 0 && why != "" {
			sites = append(sites, MirrorSite{Of: part.Device, Bytes: part.StateBytes, Missing: why})
		} else if part.StateBytes > 0 {
			sites = append(sites, table.chooseSite(plan, part.Device, part.StateBytes))
		}
	}
	return sites, err
}

func (c *Cluster) whyNoMirrors() string {
	switch {
	case c.cfg.NoMirror:
		return "mirroring is turned off"
	case c.cfg.Local.Count != 0:
		return "there is only one machine"
	}
	return ""
}

func (t deviceTable) take(from split.Device, bytes int64) {
	for i, d := range t.devices {
		if d.String() == from.String() {
			t.devices[i].FreeMemory -= bytes
		}
	}
}

// chooseSite takes room for a mirror on another worker. It prefers another machine; then
// a spare, which may later take over with the state in place; then memory that no GPU has to give.
func (t deviceTable) chooseSite(plan *split.Plan, of split.Device, bytes int64) MirrorSite {
	site := MirrorSite{Of: of, Bytes: bytes}
	others := slices.DeleteFunc(slices.Clone(t.devices), func(d split.Device) bool { return d.Worker == of.Worker })
	if len(others) == 0 {
		site.Missing = "there is only one worker"
		return site
	}
	if others = slices.DeleteFunc(others, func(d split.Device) bool { return d.FreeMemory-d.Reserve < bytes }); len(others) == 0 {
		site.Missing = "no other worker has room"
		return site
	}
	busy := workersOf(plan)
	merit := func(d split.Device) (merit int) {
		for _, good := range []bool{d.Host.ID == "" || d.Host.ID != of.Host.ID, !slices.Contains(busy, d.Worker), d.Kind == "cpu"} {
			if merit *= 2; good {
				merit++
			}
		}
		return merit
	}
	site.On = slices.MaxFunc(others, func(a, b split.Device) int {
		return cmp.Or(cmp.Compare(merit(a), merit(b)), cmp.Compare(a.FreeMemory, b.FreeMemory))
	})
	t.take(site.On, bytes)
	return site
}

func statesOf(part split.Part) []*graph.Node {
	return slices.DeleteFunc(slices.Clone(part.Graph.Nodes()), func(n *graph.Node) bool { return n.Op() != graph.OpState })
}

// siteRefresh is how often a mirror that lacks room looks for it.
const siteRefresh = 2 * time.Second

// tend keeps the replicas on workers that are staying, until the program is closed.
func (m *Mirror) tend(reserved bool) {
	p := m.program
	tried, triedAt := p.current.Load(), time.Now()
	for sleep(p.ctx, rosterRefresh) == nil {
		dropped := m.drop(func(r *replica) bool { return r.peer.ctx.Err() != nil || isOnLeaver(r.holding) })
		if d := p.current.Load(); !reserved || dropped || d != tried || time.Since(triedAt) > siteRefresh {
			reserved, tried, triedAt = m.reserve(p.ctx, d), d, time.Now()
		}
	}
	p.cluster.mirrors.remove(m)
	m.drop(func(*replica) bool { return true })
}

// reserve gives a replica to each state tensor of a deployment that lacks one, where there
// is room. It reports false, and does nothing, while a plan is being loaded, whose memory may look free.
func (m *Mirror) reserve(ctx context.Context, d *deployment) bool {
	c := m.program.cluster
	if !c.placing.tryTake() {
		return false
	}
	defer c.placing.give()
	sources := m.sources(d)
	if d.ctx.Err() != nil { // the replicas are needed as they are, to restore from
		return false
	}
	m.drop(func(r *replica) bool { return !r.suits(sources[r.name]) })
	var table deviceTable
	for _, part := range d.plan.Parts {
		var bytes int64
		bare := slices.DeleteFunc(statesOf(part), func(n *graph.Node) bool {
			_, fits := m.pool(n)
			return !fits || m.replicaOf(n.Name()) != nil || sources[n.Name()].peer != d.peerNamed(part.Device.Worker)
		})
		for _, n := range bare {
			bytes += n.MaxBytes()
		}
		if bytes > 0 && table.peers == nil {
			table, _ = c.surveyBesideMirrors(ctx) // with no devices, nothing has room
		}
		if bytes > 0 {
			m.allocate(ctx, table.chooseSite(d.plan, part.Device, bytes), table, bare, sources)
		}
	}
	return true
}

// allocate makes replicas for all of some state tensors, or for none.
func (m *Mirror) allocate(ctx context.Context, site MirrorSite, table deviceTable, states []*graph.Node, sources map[string]holding) {
	if site.Missing != "" {
		return
	}
	log := m.program.cluster.log
	made := map[string]*replica{}
	for _, n := range states {
		pool, _ := m.pool(n)
		r := &replica{holding: sources[n.Name()], pool: pool, versions: make([]uint64, m.pools[pool].Blocks)}
		r.peer, r.device = table.peers[site.On.Worker], site.On.Name
		if err := r.allocate(ctx); err != nil {
			log.Debug("a mirror could not be reserved", "reason", err)
			freeReplicas(made)
			return
		}
		made[n.Name()] = r
	}
	m.mu.Lock()
	maps.Copy(m.replicas, made)
	m.mu.Unlock()
	log.Debug("a mirror is reserved", "of", site.Of.String(), "on", site.On.String(), "bytes", site.Bytes)
	m.nudge()
}

// allocate makes a buffer of zeros at h's home. It waits for the answer, so that none is left unknown.
func (h *holding) allocate(ctx context.Context) error {
	h.handle = protocol.Handle(h.peer.handles.Add(1))
	_, err := h.peer.call(context.WithoutCancel(ctx), protocol.Request{Alloc: &protocol.Alloc{Handle: h.handle, Device: h.device, Size: h.size}})
	return err
}

// detach takes the replicas that match out of the mirror, and leaves their buffers to the caller.
func (m *Mirror) detach(match func(*replica) bool) map[string]*replica {
	m.mu.Lock()
	defer m.mu.Unlock()
	detached := map[string]*replica{}
	for name, r := range m.replicas {
		if match(r) {
			detached[name] = r
			delete(m.replicas, name)
		}
	}
	return detached
}

// drop frees the replicas that match, and reports whether there were any.
func (m *Mirror) drop(match func(*replica) bool) bool {
	dropped := m.detach(match)
	freeReplicas(dropped)
	return len(dropped) > 0
}

func freeReplicas(replicas map[string]*replica) {
	var buffers []holding
	for _, r := range replicas {
		buffers = append(buffers, r.holding)
	}
	free(buffers)
}

// bytesOn is the memory that the mirror holds on a device.
func (m *Mirror) bytesOn(worker *peer, device string) (total int64) {
	for _, r := range m.allReplicas() {
		if r.peer == worker && r.device == device {
			total += r.size
		}
	}
	return total
}

// MirrorShare is the memory that a mirror holds on one device.
type MirrorShare struct {
	Worker string `json:"worker"`
	Device string `json:"device"`
	Bytes  int64  `json:"bytes"`
}

// MirrorShares returns what the program's mirror holds now, by worker and device.
func (p *Program) MirrorShares() (shares []MirrorShare) {
	m := p.mirror.Load()
	if m == nil {
		return nil
	}
	for _, r := range m.allReplicas() {
		if r.peer.ctx.Err() != nil {
			continue
		}
		share := MirrorShare{Worker: r.peer.name, Device: r.device}
		at, found := slices.BinarySearchFunc(shares, share, func(a, b MirrorShare) int {
			return cmp.Or(cmp.Compare(a.Worker, b.Worker), cmp.Compare(a.Device, b.Device))
		})
		if !found {
			shares = slices.Insert(shares, at, share)
		}
		shares[at].Bytes += r.size
	}
	return shares
}

// mirrorSet is the mirrors of a cluster's programs. Plans count their memory as free.
type mirrorSet struct {
	mu  sync.Mutex
	all []*Mirror
}

func (s *mirrorSet) add(m *Mirror) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, m)
}

func (s *mirrorSet) remove(m *Mirror) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, func(other *Mirror) bool { return other == m })
}

func (s *mirrorSet) list() []*Mirror {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.all)
}

func (s *mirrorSet) bytesOn(worker *peer, device string) (total int64) {
	for _, m := range s.list() {
		total += m.bytesOn(worker, device)
	}
	return total
}

// surveyBesideMirrors is survey, with the memory of mirrors counted as taken.
func (c *Cluster) surveyBesideMirrors(ctx context.Context) (deviceTable, error) {
	table, err := c.survey(ctx)
	for _, d := range table.devices {
		table.take(d, c.mirrors.bytesOn(table.peers[d.Worker], d.Name))
	}
	return table, err
}

// evictMirrors frees the mirrors whose memory a plan needs. The caller holds c.placing.
func (c *Cluster) evictMirrors(plan *split.Plan, table deviceTable) {
	for _, part := range plan.Parts {
		worker, device := table.peers[part.Device.Worker], part.Device.Name
		for _, m := range c.mirrors.list() {
			if part.Bytes()+c.mirrors.bytesOn(worker, device) > part.Device.FreeMemory-table.lent[part.Device.String()] {
				m.drop(func(r *replica) bool { return r.peer == worker && r.device == device })
			}
		}
	}
}
