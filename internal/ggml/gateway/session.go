package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

const (
	// alignment is a cache line, which devices.Alignment divides.
	alignment = 64
	// addressStep parts the buffers' addresses, and is more than any buffer's size.
	addressStep = 2 * graph.MaxTensorBytes
	// maxUploads keeps the link to a worker full while weights are read and hashed.
	maxUploads = 4
)

// session is one client's connection, and owns all that the client makes.
type session struct {
	ctx      context.Context
	client   *wire.ServerConn
	version  *wire.Version
	log      *slog.Logger
	devices  []*device
	partSize int64

	buffers  map[uint64]*buffer // by handle, which is also the first byte's address
	lastBase uint64
	uploads  errgroup.Group // of weights, which every other use of memory waits for
}

func newSession(ctx context.Context, client *wire.ServerConn, v *wire.Version, remotes []*cluster.Remote, log *slog.Logger) *session {
	s := &session{ctx: ctx, client: client, version: v, log: log, buffers: map[uint64]*buffer{}}
	s.uploads.SetLimit(maxUploads)
	for _, r := range remotes {
		s.devices = append(s.devices, &device{Remote: r})
	}
	return s
}

func (s *session) close() {
	_ = s.uploads.Wait() // nobody is left to tell
	for _, d := range s.devices {
		d.forgetPrograms()
	}
	for _, b := range s.buffers {
		b.remote.Free()
	}
	for _, d := range s.devices {
		d.Close()
	}
}

// serve carries out one request. The protocol has no way to report an error, so
// any ends the connection.
func (s *session) serve(command wire.Command) error {
	switch command {
	case wire.CmdSet:
		return s.set()
	case wire.CmdSetByHash:
		// Anyone can make two tensors with one FNV hash, and so change another
		// client's weights. The workers' caches go by a hash that resists that.
		return answer(s, func(wire.SetByHash) (bool, error) { return false, nil })
	case wire.CmdInitTensor:
		return answer(s, func(wire.Tensor) (struct{}, error) { return struct{}{}, nil })
	case wire.CmdAllocSize:
		return answer(s, func(r wire.AllocSize) (int64, error) { return r.Tensor.Span() })
	case wire.CmdDeviceCount:
		return answer(s, func(struct{}) (uint32, error) { return uint32(len(s.devices)), nil })
	case wire.CmdAlignment:
		return answer(s, s.forAnyDevice(alignment))
	case wire.CmdMaxSize:
		return answer(s, s.forAnyDevice(graph.MaxTensorBytes))
	case wire.CmdMemory:
		return answer(s, s.memory)
	case wire.CmdBase:
		return answer(s, func(handle uint64) (uint64, error) { _, err := s.buffer(handle); return handle, err })
	case wire.CmdAlloc:
		return answer(s, s.alloc)
	}
	if err := s.uploads.Wait(); err != nil {
		return err
	}
	return s.serveSettled(command)
}

// serveSettled carries out a request that may see what earlier ones wrote.
func (s *session) serveSettled(command wire.Command) error {
	switch command {
	case wire.CmdFree:
		return answer(s, s.free)
	case wire.CmdClear:
		return answer(s, s.clear)
	case wire.CmdMemset:
		return answer(s, s.memset)
	case wire.CmdCopy:
		return answer(s, s.copy)
	case wire.CmdGet:
		return s.get()
	case wire.CmdCompute:
		return s.compute()
	case wire.CmdRecompute:
		return s.recompute()
	}
	return errors.New("the client greeted twice")
}

// answer serves a request whose body and reply are of fixed size.
func answer[Request, Reply any](s *session, do func(Request) (Reply, error)) error {
	request, err := wire.Receive[Request](s.client)
	if err != nil {
		return err
	}
	reply, err := do(request)
	if err != nil {
		return err
	}
	return wire.Reply(s.client, reply)
}

func (s *session) device(index uint32) (*device, error) {
	if uint64(index) >= uint64(len(s.devices)) {
		return nil, fmt.Errorf("there is no device %d: the cluster had %d when the client connected", index, len(s.devices))
	}
	return s.devices[index], nil
}

func (s *session) buffer(handle uint64) (*buffer, error) {
	if b := s.buffers[handle]; b != nil {
		return b, nil
	}
	return nil, fmt.Errorf("this connection has no buffer %#x", handle)
}

func (s *session) forAnyDevice(value uint64) func(uint32) (uint64, error) {
	return func(index uint32) (uint64, error) {
		_, err := s.device(index)
		return value, err
	}
}

func (s *session) memory(index uint32) (wire.Memory, error) {
	d, err := s.device(index)
	if err != nil {
		return wire.Memory{}, err
	}
	free, err := d.FreeMemory(s.ctx)
	return wire.Memory{Free: uint64(max(free, 0)), Total: uint64(d.Info().Memory)}, err
}

// alloc answers a lack of room with no buffer, which the client can report.
func (s *session) alloc(r wire.Alloc) (wire.Allocated, error) {
	d, err := s.device(r.Device)
	if err != nil {
		return wire.Allocated{}, err
	}
	remote, err := s.reserve(d, r.Size)
	if errors.Is(err, devices.ErrOutOfMemory) {
		s.log.Warn("refused a buffer", "device", d.String(), "error", err)
		return wire.Allocated{}, nil
	} else if err != nil {
		return wire.Allocated{}, err
	}
	s.lastBase += addressStep
	s.buffers[s.lastBase] = &buffer{device: d, remote: remote, base: s.lastBase, size: int64(r.Size), blank: true}
	return wire.Allocated{Buffer: s.lastBase, Size: r.Size}, nil
}

func (s *session) reserve(d *device, size uint64) (*cluster.RemoteBuffer, error) {
	switch {
	case size > graph.MaxTensorBytes:
		return nil, fmt.Errorf("%w: a buffer of %d bytes is beyond the limit of %d GiB", devices.ErrOutOfMemory, size, graph.MaxTensorBytes>>30)
	case len(s.buffers) >= maxBuffers:
		return nil, fmt.Errorf("%w: a client may hold %d buffers", devices.ErrOutOfMemory, maxBuffers)
	case s.lastBase > math.MaxUint64-2*addressStep:
		return nil, fmt.Errorf("%w: the connection has used up its addresses, so connect again", devices.ErrOutOfMemory)
	}
	remote, err := d.Alloc(s.ctx, max(int64(size), 1))
	if errors.Is(err, devices.ErrOutOfMemory) && d.forgetPrograms() {
		return s.reserve(d, size)
	}
	return remote, err
}

func (s *session) free(handle uint64) (struct{}, error) {
	b, err := s.buffer(handle)
	if err == nil {
		b.device.forgetPrograms()
		b.remote.Free()
		delete(s.buffers, handle)
	}
	return struct{}{}, err
}
