package cpu

import (
	"io"
	"slices"

	"github.com/weft/weft/devices/cpu/internal/matmul"
)

// Seal implements [devices.Sealer].
func (b *buffer) Seal() { b.sealed.Store(true) }

// readSealed copies a range in its plain form, and leaves packed regions packed.
func (b *buffer) readSealed(p []byte, at extent) int {
	b.form.RLock()
	defer b.form.RUnlock()
	copy(p, b.data[at.start:at.end])
	for _, r := range b.regions {
		if r.packed && r.overlaps(at) {
			r.unpackInto(p, at)
		}
	}
	return len(p)
}

// unpackInto unpacks a copy of each tile that overlaps at, which p stands for.
func (r *region) unpackInto(p []byte, at extent) {
	stride := int(r.typ.RowBytes(int64(r.cols)))
	size := matmul.RowStep * stride
	tile := matmul.Matrix{Data: make([]byte, size), Cols: r.cols, Rows: matmul.RowStep, Stride: stride}
	kernel, scratch := matmul.For(r.buffer.device.tier, r.typ, true), new(matmul.Scratch)
	// Rows past the last whole tile are never packed.
	for start := r.start + max(at.start-r.start, 0)/size*size; start < at.end && start+size <= r.end; start += size {
		copy(tile.Data, r.buffer.data[start:])
		kernel.Unpack(tile, 0, matmul.RowStep, scratch)
		from := max(start, at.start)
		copy(p[from-at.start:], tile.Data[from-start:])
	}
}

// clashes reports whether a use of a sealed buffer needs another form than a
// program that is there already. The caller has the turn.
func (b *buffer) clashes(u usage, pack bool) bool {
	b.form.RLock()
	defer b.form.RUnlock()
	return b.sealed.Load() && slices.ContainsFunc(b.regions, func(r *region) bool {
		return r.users > 0 && r.usage != u && r.overlaps(u.extent) && (r.packed || pack)
	})
}

// copyOf gives the program its own copy of a range, which counts as its work memory.
func (c *compiler) copyOf(b *buffer, at extent) (*buffer, error) {
	size := int64(at.end - at.start)
	memory, err := c.device.Alloc(size)
	if err != nil {
		return nil, err
	}
	own := memory.(*buffer)
	c.copies, c.size = append(c.copies, own), c.size+size
	if err := c.attach(own); err != nil {
		return nil, err
	}
	_, err = io.ReadFull(io.NewSectionReader(b, int64(at.start), size), own.data)
	return own, err
}
