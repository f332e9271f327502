package worker

import (
	"cmp"
	"fmt"
	"os"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/store"
	"github.com/weft/weft/rpc"
)

// loadPaged checks a stack of experts as any weight, and leaves it on the disk. Each client has its own.
func (w *Worker) loadPaged(s *rpc.Stream, r *protocol.Alloc) (_ *buffer, err error) {
	d, err := w.admitBuffer(r.Device, r.Size)
	if err != nil {
		return nil, err
	}
	paging := *r.Paging
	if err := paging.Check(); err != nil || r.Weight == nil || paging.Experts*paging.ExpertBytes != r.Size {
		return nil, cmp.Or(err, fmt.Errorf("a paged buffer needs a weight of %d experts", paging.Experts))
	}
	held := paging.Kept * paging.ExpertBytes
	hardware, err := d.charge(held)
	if err != nil {
		return nil, err
	}
	file := store.NewPaged(paging.ExpertBytes, paging.Experts)
	defer func() {
		if err != nil {
			d.refund(held)
			file.Close()
		}
	}()
	pager, ok := hardware.(*opening).Device.(devices.Pager)
	if !ok {
		return nil, fmt.Errorf("paging is %w %s", devices.ErrUnsupported, d.name)
	}
	if err := w.fillPaged(s, file, r.Size, r.Weight); err != nil {
		return nil, err
	}
	memory, err := pager.Page(file, paging)
	if err != nil {
		return nil, d.explain(hardware, err)
	}
	w.counters.buffers.Add(1)
	return &buffer{Buffer: memory, device: d, hardware: hardware, size: held, file: file}, nil
}

// fillPaged finds the file: this machine's copy of the model, else the cache's of the weight, else a new one.
func (w *Worker) fillPaged(s *rpc.Stream, file *store.Paged, size int64, weight *protocol.Weight) error {
	if path := w.fillFromOwnCopy(file, size, weight); path != "" {
		return file.Open(path, viewOf(weight, size))
	}
	if !w.cfg.Cache.Keeps() {
		if err := file.Spool(w.spoolDir()); err != nil {
			return err
		}
		return w.fillFromElsewhere(s, file, size, weight)
	}
	if err := w.fillFromElsewhere(s, file, size, weight); err != nil {
		return err
	}
	return file.OpenCached(w.cfg.Cache, store.Hash(weight.Hash))
}

func (w *Worker) spoolDir() string { return cmp.Or(w.cfg.CacheDir, os.TempDir()) }
