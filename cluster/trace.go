package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

// Trace is [Program.Run], and writes when each node was computed to w, as JSON that
// Perfetto opens. Each device has a track. Nodes that ran as one are one slice,
// and a device that cannot time its nodes (see devices.Timer) has one for the whole
// run. Each worker's clock starts when it hears of the run, so tracks may be out
// of step by the delay of a link.
func (p *Program) Trace(ctx context.Context, inputs Inputs, w io.Writer) ([]graph.Data, error) {
	r := p.start(ctx, inputs, true)
	outputs, err := r.Wait()
	if err != nil {
		return nil, err
	}
	return outputs, json.NewEncoder(w).Encode(struct {
		Events []traceEvent `json:"traceEvents"`
	}{r.attempt.events()})
}

// traceEvent is in the Trace Event Format, whose times are microseconds.
type traceEvent struct {
	Name     string            `json:"name"`
	Phase    string            `json:"ph"`
	Process  int               `json:"pid"`
	Thread   int               `json:"tid"`
	Start    float64           `json:"ts"`
	Duration float64           `json:"dur"`
	Args     map[string]string `json:"args,omitempty"`
}

func (f *attempt) events() (events []traceEvent) {
	microseconds := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
	d := f.deployment
	for _, s := range d.participants {
		parts := slices.DeleteFunc(slices.Clone(d.plan.Parts), func(p split.Part) bool { return p.Device.Worker != s.peer.name })
		for i, part := range parts {
			track := len(events) + 1
			events = append(events, traceEvent{Name: "process_name", Phase: "M", Process: track, Thread: track, Args: map[string]string{"name": part.Device.String()}})
			for _, t := range f.timings[s] {
				if t.Part == i {
					name, details := describeNodes(part.Graph, t.Nodes, f.params)
					events = append(events, traceEvent{name, "X", track, track, microseconds(t.Start), microseconds(t.End - t.Start), details})
				}
			}
		}
	}
	return events
}

// describeNodes names a slice by its ops, so that Perfetto sums like with like.
func describeNodes(g *graph.Graph, indices []int, params []int64) (name string, details map[string]string) {
	var ops []string
	details = map[string]string{}
	for _, index := range indices {
		if n := g.Node(index); n != nil {
			ops = append(ops, string(n.Op()))
			details[n.String()] = fmt.Sprint(n.Type(), " ", n.Shape().At(params))
			if operands := n.Operands(); len(operands) > 0 && operands[0].Resident() {
				details[n.String()] += " of " + operands[0].Name()
			}
		}
	}
	return cmp.Or(strings.Join(ops, " + "), "the whole run"), details
}
