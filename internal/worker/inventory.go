package worker

import (
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/store"
	"github.com/weft/weft/rpc"
)

// maxInventory keeps the answer within a frame.
const maxInventory = 1 << 16

func (w *Worker) serveInventory(s *rpc.Stream, r *protocol.Inventory) error {
	found, _ := w.cfg.Cache.Find(r.Sizes) // a cache that cannot be read is as good as empty
	var cached []protocol.Cached
	for hash, size := range found {
		if len(cached) < maxInventory {
			cached = append(cached, protocol.Cached{Hash: hash, Size: size})
		}
	}
	return respond(s, protocol.Response{Cached: cached})
}

// serveKeep protects a load's weights from eviction, and with them those on the
// devices, which may be the same model's other layers or its image encoder.
func (w *Worker) serveKeep(s *rpc.Stream, r *protocol.Keep) error {
	var hashes []store.Hash
	for _, hash := range r.Hashes {
		hashes = append(hashes, hash)
	}
	for _, d := range w.devices {
		d.mu.Lock()
		for key := range d.weights {
			hashes = append(hashes, key.hash)
		}
		d.mu.Unlock()
	}
	done := w.cfg.Cache.Keep(hashes)
	if respond(s, protocol.Response{}) == nil {
		awaitEnd(s) // the load ends with the stream
	}
	done()
	return respond(s, protocol.Response{})
}
