package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zeebo/blake3"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/ggml/wire"
	"github.com/weft/weft/internal/net/protocol"
)

// device is a worker's device as one client uses it.
type device struct {
	*cluster.Remote
	programs []*program // the latest used comes first
	// The latest graph, for a request to repeat it.
	last    []byte
	lastKey [32]byte
}

// program is a client's graph, prepared on a worker.
type program struct {
	*translation
	key     [32]byte // the hash of the request
	remote  *cluster.RemoteProgram
	scratch *cluster.RemoteBuffer
}

// load readies the program on a device, or holds nothing there if it fails.
func (p *program) load(ctx context.Context, d *device) (err error) {
	if p.scratchBytes > 0 {
		if p.scratch, err = d.Alloc(ctx, p.scratchBytes); err != nil {
			return err
		}
	}
	placed := make(map[string]cluster.RemotePlacement, len(p.placed))
	for _, at := range p.placed {
		placed[at.name] = cluster.RemotePlacement{Buffer: at.buffer.remote, Offset: at.start}
	}
	for name, offset := range p.scratches {
		placed[name] = cluster.RemotePlacement{Buffer: p.scratch, Offset: offset}
	}
	if p.remote, err = d.Prepare(ctx, p.graph, placed); err != nil {
		p.free()
	}
	return err
}

func (p *program) free() {
	if p.remote != nil {
		p.remote.Free()
	}
	if p.scratch != nil {
		p.scratch.Free()
	}
	p.remote, p.scratch = nil, nil
}

// forgetPrograms frees the device's programs, and reports whether it had any.
func (d *device) forgetPrograms() bool {
	had := len(d.programs) > 0
	d.keepPrograms(0)
	return had
}

func (d *device) keepPrograms(count int) {
	for len(d.programs) > count {
		d.programs[len(d.programs)-1].free()
		d.programs = slices.Delete(d.programs, len(d.programs)-1, len(d.programs))
	}
}

func (s *session) compute() error {
	if size := s.client.Left(); size > wire.MaxGraphBytes {
		return fmt.Errorf("a graph of %d bytes is beyond the limit of %d tensors", size, wire.MaxTensors)
	}
	request, err := s.client.Bytes(s.client.Left())
	if err != nil {
		return err
	}
	index, err := wire.GraphDevice(request)
	if err != nil {
		return err
	}
	d, err := s.device(index)
	if err != nil {
		return err
	}
	d.last, d.lastKey = request, blake3.Sum256(request)
	return s.runLast(d)
}

func (s *session) recompute() error {
	index, err := wire.Receive[uint32](s.client)
	if err != nil {
		return err
	}
	d, err := s.device(index)
	if err != nil {
		return err
	}
	if d.last == nil {
		return fmt.Errorf("device %d has no graph to repeat", index)
	}
	return s.runLast(d)
}

func (s *session) runLast(d *device) (err error) {
	var p *program
	if i := slices.IndexFunc(d.programs, func(p *program) bool { return p.key == d.lastKey }); i >= 0 {
		p = d.programs[i]
		d.programs = slices.Delete(d.programs, i, i+1)
	} else if p, err = s.prepare(d); err != nil {
		return fmt.Errorf("%s: %w", d, err)
	}
	d.programs = slices.Insert(d.programs, 0, p)
	if p.remote == nil {
		return nil
	}
	return s.run(p)
}

func (s *session) prepare(d *device) (*program, error) {
	request, err := wire.DecodeGraph(d.last)
	if err != nil {
		return nil, err
	}
	t, err := translate(request, target{s.version, d.Info(), s.partSize, func(handle uint64) (*buffer, error) {
		b, err := s.buffer(handle)
		if err == nil && b.device != d {
			err = fmt.Errorf("its buffer is on %s", b.device)
		}
		return b, err
	}})
	if err != nil {
		return nil, err
	}
	d.keepPrograms(maxPrograms - 1)
	p := &program{translation: t, key: d.lastKey}
	if t.graph == nil {
		return p, nil
	}
	// The worker may repack a weight as it prepares, so it must have it by then.
	if err := s.flushNeeded(t); err != nil {
		return nil, err
	}
	err = p.load(s.ctx, d)
	if (errors.Is(err, devices.ErrOutOfMemory) || errors.Is(err, protocol.ErrCapacity)) && d.forgetPrograms() {
		err = p.load(s.ctx, d)
	}
	s.log.Debug("prepared a graph", "device", d.String(), "nodes", len(request.Nodes), "inputs", len(t.inputs), "outputs", len(t.outputs), "stored", len(t.written))
	return p, err
}

func (s *session) flushNeeded(t *translation) error {
	for _, r := range t.needed {
		if err := r.flush(s.ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) run(p *program) error {
	if err := s.flushNeeded(p.translation); err != nil {
		return err
	}
	for _, in := range p.inputs {
		data, err := in.read(s.ctx)
		if err != nil {
			return err
		}
		p.feed[in.name] = p.graph.Lookup(in.name).Data(nil, data)
	}
	outputs, err := p.remote.Run(s.ctx, p.feed)
	for _, in := range p.inputs {
		delete(p.feed, in.name)
	}
	if err != nil {
		return err
	}
	for _, r := range p.written {
		r.buffer.writtenRemotely(r.extent)
	}
	for i, r := range p.outputs {
		if err := s.hold(r, outputs[i].Bytes); err != nil {
			return err
		}
	}
	return nil
}
