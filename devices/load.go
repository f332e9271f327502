package devices

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/weft/weft/graph"
)

// Loaded is a whole graph on one device of this process, with buffers of its own.
type Loaded struct {
	Program
	graph  *graph.Graph
	placed map[string]Placement
}

// Load gives g's weights and state a buffer each, reads the weights from their
// sources and prepares g. A weight without a source is left as zeros. Free the
// result, or close the device.
func Load(d Device, g *graph.Graph) (_ *Loaded, err error) {
	l := &Loaded{graph: g, placed: map[string]Placement{}}
	defer func() {
		if err != nil {
			l.freeBuffers()
		}
	}()
	for _, n := range g.Nodes() {
		if n.Resident() {
			if err := l.place(d, n); err != nil {
				return nil, fmt.Errorf("%s: %w", n, err)
			}
		}
	}
	if l.Program, err = d.Prepare(g, l.placed); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Loaded) place(d Device, n *graph.Node) error {
	if pager, ok := d.(Pager); ok && n.Paged() && n.Source() != nil {
		buffer, err := pager.Page(n.Source(), PagingOf(n))
		if err == nil {
			l.placed[n.Name()] = Placement{Buffer: buffer}
		}
		return err
	}
	buffer, err := d.Alloc(n.MaxBytes())
	if err != nil {
		return err
	}
	l.placed[n.Name()] = Placement{Buffer: buffer}
	if n.Source() == nil {
		return nil
	}
	const chunk = 4 << 20
	size := n.MaxBytes()
	copied, err := io.CopyBuffer(io.NewOffsetWriter(buffer, 0), io.NewSectionReader(n.Source(), 0, size), make([]byte, min(size, chunk)))
	if err == nil && copied < size {
		err = io.ErrUnexpectedEOF
	}
	return err
}

// Run computes the graph once and returns its outputs in order. The inputs' shapes
// set the graph's parameters.
func (l *Loaded) Run(ctx context.Context, inputs map[string]graph.Data) ([]graph.Data, error) {
	params, err := l.graph.Bind(inputs)
	if err != nil {
		return nil, err
	}
	ports := hostPorts{inputs: inputs, params: params}
	if err := l.Compute(ctx, params, &ports); err != nil {
		return nil, err
	}
	return ports.outputs, nil
}

// Free releases the program and its buffers.
func (l *Loaded) Free() {
	l.Program.Free()
	l.freeBuffers()
}

func (l *Loaded) freeBuffers() {
	for _, p := range l.placed {
		p.Buffer.Free()
	}
}

type hostPorts struct {
	inputs  map[string]graph.Data
	params  []int64
	outputs []graph.Data
}

func (p *hostPorts) Receive(input *graph.Node) ([]byte, error) {
	return p.inputs[input.Name()].Bytes, nil
}

func (p *hostPorts) Send(output *graph.Node, data []byte) error {
	p.outputs = append(p.outputs, output.Data(p.params, bytes.Clone(data)))
	return nil
}
