package cluster

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/packed"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/split"
)

// graphKey is how coordinators recognise each other's plans of g. If g has weights
// in files it leaves out the others, which are tables that may follow the context.
// It reports false if g has no weights.
func graphKey(g *graph.Graph) (key protocol.GraphKey, ok bool) {
	var all, inFiles []string
	for _, n := range g.Nodes() {
		if n.Op() != graph.OpWeight {
			continue
		}
		line := fmt.Sprintf("%q %s %v", n.Name(), n.Type(), n.Shape().Max())
		all = append(all, line)
		if _, inFile := n.Source().(graph.FileSource); inFile {
			inFiles = append(inFiles, line)
		}
	}
	if len(inFiles) > 0 {
		all = inFiles
	}
	slices.Sort(all)
	return sha256.Sum256(fmt.Append(nil, all)), len(all) > 0
}

// layoutOf is what the workers show other coordinators of a plan, or nil.
func layoutOf(g *graph.Graph, plan *split.Plan) *protocol.Layout {
	key, ok := graphKey(g)
	if !ok {
		return nil
	}
	var data bytes.Buffer
	encoder := msgpack.NewEncoder(&data)
	encoder.SetSortMapKeys(true)
	if encoder.Encode(plan.Layout(g)) != nil || data.Len() > protocol.MaxLayoutBytes {
		return nil
	}
	return &protocol.Layout{Key: key, Data: data.Bytes()}
}

// others is what other coordinators hold on the devices of a table.
type others struct {
	layouts []*split.Layout
	devices map[string]heldByOthers // by full name
}

type heldByOthers struct {
	weights                map[protocol.Fingerprint]bool
	sizes                  map[int64]bool
	weightBytes, planBytes int64
}

// askAboutOthers passes over a worker that does not answer, as loading will find that out.
func askAboutOthers(ctx context.Context, g *graph.Graph, table deviceTable) others {
	o := others{devices: map[string]heldByOthers{}}
	key, ok := graphKey(g)
	if !ok {
		return o
	}
	var layouts [][]byte
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, p := range table.peers {
		calls.Go(func() {
			response, err := p.call(ctx, protocol.Request{Shared: &key})
			if err != nil || response.Shared == nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			layouts = append(layouts, response.Shared.Layouts...)
			for name, d := range response.Shared.Devices {
				held := heldByOthers{weights: map[protocol.Fingerprint]bool{}, sizes: map[int64]bool{}, planBytes: d.PlanBytes}
				for _, w := range d.Weights {
					held.weights[w.Fingerprint], held.sizes[w.Size] = true, true
					held.weightBytes += w.Size
				}
				o.devices[p.name+"/"+name] = held
			}
		})
	}
	calls.Wait()
	slices.SortFunc(layouts, bytes.Compare)
	for _, data := range slices.CompactFunc(layouts, bytes.Equal) {
		if l := new(split.Layout); packed.Unmarshal(data, l, protocol.MaxLayoutBytes) == nil {
			o.layouts = append(o.layouts, l)
		}
	}
	return o
}

// creditHoldings counts what the program holds as free, for a plan that is to replace its own.
func (p *Program) creditHoldings(table *deviceTable) {
	table.program = p
	for i, d := range table.devices {
		table.devices[i].FreeMemory += p.holdings.bytesOn(table.peers[d.Worker], d.Name)
	}
}

// alsoHeldBy is the bytes of the program's weights on a device that would stay if it freed them.
func (p *Program) alsoHeldBy(held heldByOthers, worker *peer, device string) (total int64) {
	p.hashes.mu.Lock()
	defer p.hashes.mu.Unlock()
	for name, known := range p.hashes.known {
		if h, ok := p.holdings.at(home{worker, device, name}); ok && h.onDisk == 0 && held.weights[protocol.FingerprintOf(known.hash)] {
			total += h.size
		}
	}
	return total
}

// planWithOthers has choose make a plan in which the weights that other coordinators
// hold cost nothing, and which is cut as theirs are if it can be.
//
// Which weights a device would share is known only from a plan. So the first round
// counts all that the others hold as free, and later ones only what the last did share.
func (c *Cluster) planWithOthers(ctx context.Context, g *graph.Graph, table deviceTable, keep *split.Plan, choose func(split.Options) (*split.Plan, error)) (*split.Plan, error) {
	o, opts := askAboutOthers(ctx, g, table), c.options(keep)
	given := slices.Clone(table.devices)
	free, credit := map[string]int64{}, map[string]int64{}
	hashes, sharing := newWeightHashes(c.memo), len(o.layouts) > 0
	for _, d := range given {
		held := o.devices[d.String()]
		free[d.String()], credit[d.String()] = d.FreeMemory, held.weightBytes
		if p := table.program; p != nil && held.weightBytes > 0 {
			both := p.alsoHeldBy(held, table.peers[d.Worker], d.Name)
			free[d.String()], sharing = d.FreeMemory-both, sharing || both > 0
		}
	}
	if !sharing {
		return choose(opts)
	}
	// A program that is loaded, and keeps nothing, is looking for a better plan than it has.
	if table.program == nil || keep != nil || table.program.current.Load() == nil {
		opts.Follow = o.layouts
	}
	defer func() {
		for i, d := range given {
			table.devices[i].FreeMemory = d.FreeMemory
		}
	}()
	const hopefulRounds = 3
	for round := 1; ; round++ {
		for i, d := range given {
			table.devices[i].FreeMemory = free[d.String()] + credit[d.String()]
		}
		plan, err := choose(opts)
		if err != nil {
			return nil, err
		}
		shared, settled := o.markShared(plan, hashes), true
		if opts.Follow != nil && keep == nil && !plan.SharesWeights() { // theirs is another model of the same shape
			opts.Follow, settled = nil, false
		}
		for name, bytes := range credit {
			if bytes > shared[name] {
				credit[name], settled = shared[name], false
			}
		}
		if settled {
			return plan, nil
		}
		if round >= hopefulRounds {
			clear(credit)
		}
	}
}

// markShared sets what each part shares, and returns those bytes by device.
func (o others) markShared(plan *split.Plan, hashes *weightHashes) map[string]int64 {
	shared := map[string]int64{}
	for i := range plan.Parts {
		part := &plan.Parts[i]
		held := o.devices[part.Device.String()]
		for _, n := range part.Graph.Nodes() {
			if n.Op() != graph.OpWeight || n.Paged() || !held.sizes[n.MaxBytes()] || n.Source() == nil {
				continue
			}
			// A weight that cannot be read is left for the load to report.
			if hash, err := hashes.of(n); err == nil && held.weights[protocol.FingerprintOf(hash)] {
				part.SharedBytes += n.MaxBytes()
			}
		}
		part.OtherBytes, shared[part.Device.String()] = held.planBytes, part.SharedBytes
	}
	return shared
}
