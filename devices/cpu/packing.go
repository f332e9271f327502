package cpu

import (
	"context"
	"slices"

	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/graph"
)

// extent is a range of bytes.
type extent struct{ start, end int }

func (e extent) overlaps(o extent) bool { return max(e.start, o.start) < min(e.end, o.end) }

// usage is how programs see a range of a buffer.
type usage struct {
	extent
	// matrix is set if only kernels that know both layouts read the range, as a
	// matrix of this type and row length.
	matrix bool
	typ    graph.Type
	cols   int
}

// region is a range of a buffer that programs use, or that one has left packed.
// A packed region overlaps no other.
type region struct {
	packed bool // changes only during a turn, so kernels look at it in each run
	usage
	buffer *buffer
	users  int
}

// claim registers a use of the buffer, and restores whatever that use could not
// read. With pack, it repacks the range unless someone needs it plain. The caller
// has the turn.
func (b *buffer) claim(u usage, pack bool) *region {
	b.form.Lock()
	defer b.form.Unlock()

	var r *region
	if i := slices.IndexFunc(b.regions, func(r *region) bool { return r.usage == u }); i >= 0 {
		r = b.regions[i]
	} else {
		b.unpack(u.extent)
		r = &region{usage: u, buffer: b}
		b.regions = append(b.regions, r)
	}
	r.users++
	if pack && !r.packed && !slices.ContainsFunc(b.regions, func(o *region) bool { return o != r && o.overlaps(u.extent) }) {
		r.repack()
	}
	return r
}

func (r *region) drop() {
	r.buffer.form.Lock()
	defer r.buffer.form.Unlock()
	r.users--
	r.buffer.forgetUnused()
}

func (b *buffer) forgetUnused() {
	b.regions = slices.DeleteFunc(b.regions, func(r *region) bool { return r.users == 0 && !r.packed })
}

func (b *buffer) packedIn(e extent) bool {
	return slices.ContainsFunc(b.regions, func(r *region) bool { return r.packed && r.overlaps(e) })
}

// unpack makes a range plain. The caller has the turn and holds b.form.
func (b *buffer) unpack(e extent) {
	for _, r := range b.regions {
		if r.packed && r.overlaps(e) {
			r.repack()
		}
	}
	b.forgetUnused()
}

func (r *region) isPacked() bool { return r != nil && r.packed }

// repack changes the region to its other layout.
func (r *region) repack() {
	d, stride := r.buffer.device, int(r.typ.RowBytes(int64(r.cols)))
	job := &repacking{
		device: d,
		matrix: matmul.Matrix{Data: r.buffer.data[r.start:r.end], Cols: r.cols, Rows: (r.end - r.start) / stride, Stride: stride},
		change: matmul.For(d.tier, r.typ, true).Pack,
	}
	if r.packed {
		job.change = matmul.For(d.tier, r.typ, true).Unpack
	}
	// A matrix half repacked would be lost, so nothing may abort this.
	_ = d.pool.Run(context.Background(), job, ceilDiv(job.matrix.Rows, matmul.RowStep), float64(matmul.RowStep*stride))
	r.packed = !r.packed
}

type repacking struct {
	device *Device
	matrix matmul.Matrix
	change func(w matmul.Matrix, from, to int, s *matmul.Scratch)
}

func (r *repacking) Do(thread, from, to int) {
	r.change(r.matrix, from*matmul.RowStep, min(to*matmul.RowStep, r.matrix.Rows), r.device.scratch[thread].matmul)
}
