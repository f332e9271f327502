package worker

import (
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/internal/worker/store"
)

// diskSpeed is how fast the worker reads experts, in bytes a second. It is 0 until it is measured.
type diskSpeed struct {
	mu   sync.Mutex
	rate float64
}

// diskRate measures the disk once, or recalls what it measured at earlier starts. It is 0 if that fails.
func (w *Worker) diskRate() float64 {
	w.disk.mu.Lock()
	defer w.disk.mu.Unlock()
	if w.disk.rate == 0 {
		var err error
		w.disk.rate, err = store.NewFigures(w.cfg.CacheDir).Best("disk", func() (float64, error) { return measureDisk(w.spoolDir()) })
		if err != nil {
			w.log.Warn("cannot measure the disk's speed", "error", err)
		}
	}
	return w.disk.rate
}

// measureDisk times the reading of experts from dir, a few at a time as one token does.
func measureDisk(dir string) (float64, error) {
	const expertBytes, experts, atOnce, chunk = 1 << 20, 128, 4, 256 << 10
	file := store.NewPaged(expertBytes, experts)
	defer file.Close()
	if err := file.Spool(dir); err != nil {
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
