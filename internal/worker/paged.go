package worker

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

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

// diskRate is how fast the worker reads experts, in bytes a second, a few at a time as one token does.
func (w *Worker) diskRate() (float64, error) {
	const expertBytes, experts, atOnce, chunk = 1 << 20, 128, 4, 256 << 10
	file := store.NewPaged(expertBytes, experts)
	defer file.Close()
	if err := file.Spool(w.spoolDir()); err != nil {
		return 0, err
	}
	buffers := make([]byte, atOnce*expertBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(buffers) // never fails; a disk may compress zeros
	for offset := int64(0); offset < expertBytes*experts; offset += chunk {
		if _, err := file.WriteAt(buffers[:chunk], offset); err != nil {
			return 0, err
		}
	}
	var took time.Duration
	for range 2 { // the first pass waits for the writes
		began, order := time.Now(), rand.Perm(experts)
		for ; len(order) > 0; order = order[atOnce:] {
			var reads errgroup.Group
			for i, expert := range order[:atOnce] {
				reads.Go(func() error {
					_, err := file.ReadAt(buffers[i*expertBytes:][:expertBytes], int64(expert)*expertBytes)
					return err
				})
			}
			if err := reads.Wait(); err != nil {
				return 0, err
			}
		}
		took = time.Since(began)
	}
	return expertBytes * experts / took.Seconds(), nil
}
