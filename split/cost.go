package split

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// The cost model predicts the time of the smallest run, in seconds. Devices and
// links supply the rates. These overheads are too small to measure at each start.
const (
	// nodeOverhead is to start a node and refill the pipelines after it.
	nodeOverhead = 2e-6
	// exchangeOverhead is what the first message after a stretch of computing costs
	// beyond a probe's, because the weights have pushed its code out of the caches. It is
	// net of what a worker gains by fetching weights while it waits.
	exchangeOverhead = 50e-6
	// messageOverhead is the processor time of sending one message and taking one.
	messageOverhead = 40e-6
	// runOverhead is the caller's time between runs, and the worker's to begin one.
	runOverhead = 150e-6
	// straggling is the share of its time by which the last of several devices
	// that do equal work comes late.
	straggling = 0.05
)

func (d Device) sharesHostWith(other Device) bool {
	return d.Kind == "cpu" && other.Kind == "cpu" && d.Host.ID != "" && d.Host.ID == other.Host.ID
}

// coreShare is how much of a core each of d's threads gets while all of busy compute.
func coreShare(d Device, busy []Device) float64 {
	var cores []int
	threads := 0
	contends := func(core int) bool { return slices.Contains(d.Host.Cores, core) }
	for _, other := range busy {
		if d.sharesHostWith(other) && slices.ContainsFunc(other.Host.Cores, contends) {
			cores, threads = append(cores, other.Host.Cores...), threads+min(other.Threads, len(other.Host.Cores))
		}
	}
	if threads == 0 {
		return 1
	}
	slices.Sort(cores)
	return min(float64(len(slices.Compact(cores)))/float64(threads), 1)
}

// contended is d with the rates that it keeps while all of busy compute. The memory
// bus is a ceiling, so it does not slow a type whose kernel is slower still.
func contended(d Device, busy []Device) Device {
	var wanted float64
	for _, other := range busy {
		if d.sharesHostWith(other) {
			wanted += other.Bandwidth
		}
	}
	cores, bus := coreShare(d, busy), math.Inf(1)
	if d.Host.Bandwidth > 0 && wanted > d.Bandwidth {
		bus = max(d.Host.Bandwidth, d.Bandwidth) * d.Bandwidth / wanted
	}
	d.Bandwidth, d.Operations, d.Rates = min(cores*d.Bandwidth, bus), cores*d.Operations, maps.Clone(d.Rates)
	for typ, rate := range d.Rates {
		d.Rates[typ] = min(cores*rate, bus)
	}
	return d
}

// load is what a task does in the smallest run.
type load struct {
	typ                                  graph.Type // of its weight
	weightBytes, resultBytes, operations float64
	diskBytes                            float64 // if the experts are chosen evenly, which is the worst case
}

func loadOf(task *graph.Node, resultBytes int64) load {
	l := load{resultBytes: float64(resultBytes)}
	if w := task.Operands()[0]; w.Root().Op() == graph.OpWeight {
		l.typ, l.weightBytes = w.Type(), heat(task)*float64(w.MaxBytes())
		l.diskBytes = heat(task) * float64(w.MaxBytes()-w.HeldBytes())
		l.operations = 2 * heat(task) * float64(w.Shape().Max().Elements())
	}
	return l
}

// compute is the time that d takes for a share of a load. It is infinite if d's
// speed is not known.
func (d *Device) compute(l load, share float64) float64 {
	if d.Bandwidth == 0 {
		return math.Inf(1)
	}
	seconds := l.resultBytes/d.Bandwidth + l.weightBytes/cmp.Or(d.Rates[l.typ], d.Bandwidth)
	if d.Operations > 0 {
		seconds = max(seconds, l.operations/d.Operations)
	}
	return nodeOverhead + share*seconds + d.page(l)
}

// page is the time that d takes to read a load's experts from its disk.
func (d *Device) page(l load) float64 {
	if l.diskBytes == 0 {
		return 0
	}
	return l.diskBytes / d.DiskBandwidth
}

func (l Link) carry(bytes int64) float64 {
	if l.Bandwidth == 0 {
		return l.Latency
	}
	return l.Latency + float64(bytes)/l.Bandwidth
}

// hop is the time for bytes to pass between two devices.
func hop(from, to *Device, bytes int64) float64 {
	if from.Worker == to.Worker {
		return messageOverhead
	}
	return exchangeOverhead + max(from.Link.carry(bytes), to.Link.carry(bytes))
}

// known turns the time of a run on a device of unknown speed into 0.
func known(seconds float64) float64 {
	if math.IsInf(seconds, 0) || math.IsNaN(seconds) {
		return 0
	}
	return seconds
}

// predict plays a plan by layers through: a split starts when its part is free
// and what it needs has come.
func (e *emitter) predict() float64 {
	parts := e.plan.Parts
	clocks, finished := make([]float64, len(parts)), make([]float64, len(e.plan.Splits))
	var end float64
	for i, s := range e.plan.Splits {
		d := &parts[s.Part].Device
		var bytes int64
		for _, n := range e.receives[i] {
			if isTask(e.base[n.Index()]) {
				bytes += e.width(n)
			}
		}
		now := max(clocks[s.Part], d.CallerLink.Latency)
		for _, need := range s.Needs {
			now = max(now, finished[need]+hop(&parts[e.plan.Splits[need].Part].Device, d, bytes))
		}
		for _, task := range s.Nodes {
			if task.Op() != graph.OpOutput {
				l := loadOf(task, e.width(task))
				now, e.plan.DiskSeconds = now+d.compute(l, 1), e.plan.DiskSeconds+known(d.page(l))
			}
		}
		clocks[s.Part], finished[i], end = now, now, max(end, now+d.CallerLink.Latency)
	}
	return known(end + runOverhead)
}

// predict plays a plan by tensors through: each device has a clock, which an
// exchange sets by the latest of those that it waits for.
func (s *sharing) predict() float64 {
	clocks, sent := make([]float64, len(s.members)), make([]float64, len(s.members))
	for rank := range clocks {
		clocks[rank] = s.members[rank].CallerLink.Latency
	}
	for _, n := range s.graph.Nodes() {
		fragments := s.fragments[n.Index()]
		if n.Op().Family() == graph.Compute {
			load := loadOf(n, s.width(n))
			for _, p := range fragments {
				if p.way == computed {
					clocks[p.rank] += (1 + straggling) * s.working[p.rank].compute(load, s.portion(n, p))
				}
			}
		}
		copied := false
		for _, p := range fragments {
			if p.way != exchanged {
				continue
			}
			if !copied {
				copied = copy(sent, clocks) > 0
			}
			clocks[p.rank] = s.arrival(n, p, sent)
		}
	}
	last := s.speaker()
	return known(clocks[last] + s.members[last].CallerLink.Latency + runOverhead)
}

// arrival is when p's device has all that it needs of n from the others.
func (s *sharing) arrival(n *graph.Node, p *fragment, sent []float64) float64 {
	// Its one link carries them all.
	bytes, others := s.crossing(n), float64(len(p.sources)-1)
	now := sent[p.rank]
	for _, from := range p.sources {
		if from.rank != p.rank {
			now = max(now, sent[from.rank]+hop(&s.members[from.rank], &s.members[p.rank], int64(max(others, 1))*bytes))
		}
	}
	return now + others*(messageOverhead+nodeOverhead)
}

// crossing is the bytes in one message of n's exchange.
func (s *sharing) crossing(n *graph.Node) int64 {
	f := s.forms[n.Index()]
	switch {
	case f.kind != cut:
		return s.width(n)
	case n.Op() == graph.OpGetRows:
		return 0 // a choice of rows, such as logits, that a usual run leaves empty
	}
	return s.width(n) / int64(s.teamOf(n).size)
}

// portion is how much of n's work a fragment is.
func (s *sharing) portion(n *graph.Node, p *fragment) float64 {
	f, part := &s.forms[n.Index()], p.span
	length := n.Shape()[max(part.axis, 0)].Max()
	if part == term {
		if f.length == 0 {
			return 1
		}
		part, length = s.shareOf(n, p.rank), f.length
	}
	if part == all {
		return 1
	}
	return float64(part.count()) / float64(length)
}
