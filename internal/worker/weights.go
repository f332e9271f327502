package worker

import (
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/shard"
	"github.com/weft/weft/internal/worker/store"
	"github.com/weft/weft/rpc"
)

// fill gives dst a weight's bytes: from this machine's copy of the file, else the
// cache, else a worker that the client names, else the client. Every way checks them.
func (w *Worker) fill(s *rpc.Stream, dst io.WriterAt, size int64, weight *protocol.Weight) error {
	if w.fillFromOwnCopy(dst, size, weight) != "" {
		return nil
	}
	return w.fillFromElsewhere(s, dst, size, weight)
}

// fillFromOwnCopy returns the file that had the bytes, if one did.
func (w *Worker) fillFromOwnCopy(dst io.WriterAt, size int64, weight *protocol.Weight) string {
	for _, file := range w.ownCopies(weight.Path) {
		if store.LoadFromFile(file, viewOf(weight, size), store.Hash(weight.Hash), size, dst) == nil {
			w.counters.fromFiles.Add(size)
			return file
		}
	}
	return ""
}

func (w *Worker) fillFromElsewhere(s *rpc.Stream, dst io.WriterAt, size int64, weight *protocol.Weight) error {
	hash := store.Hash(weight.Hash)
	have, err := w.cfg.Cache.Load(hash, size, dst)
	w.counters.fromCache.Add(have)
	if err == nil && have < size && weight.From != "" {
		have, err = w.fetch(s, dst, size, weight, have)
	}
	if err != nil || have == size {
		return err
	}
	if err := respond(s, protocol.Response{Have: have}); err != nil {
		return err
	}
	err = w.receive(hash, size, have, s, dst)
	switch {
	case errors.Is(err, store.ErrMismatch), errors.Is(err, store.ErrResumeLost):
		return fmt.Errorf("%w: %w", protocol.ErrResend, err)
	case err == nil:
		w.counters.fromNetwork.Add(size - have)
	}
	return err
}

// receive completes dst, and its copy in the cache, with the bytes from have on.
func (w *Worker) receive(hash store.Hash, size, have int64, src io.Reader, dst io.WriterAt) error {
	err := w.cfg.Cache.Receive(hash, size, have, src, dst)
	if failure := w.cfg.Cache.TakeFailure(); failure != nil && w.counters.cacheFailures.Add(1) == 1 {
		w.log.Warn("weights are not being cached, so the next load will be slower", "error", failure)
	}
	return err
}

// viewOf picks a weight's bytes from its file.
func viewOf(weight *protocol.Weight, size int64) shard.Source {
	view := shard.Source{Start: weight.Offset, Run: size, Stride: size, Count: 1}
	if weight.Run > 0 && weight.Run <= weight.Stride && weight.Stride <= graph.MaxTensorBytes {
		view.Run, view.Stride, view.Count = weight.Run, weight.Stride, size/weight.Run
	}
	return view
}

// ownCopies lists where this machine may have the coordinator's file: in the
// models folder by its name, or by its folder's name and its own.
func (w *Worker) ownCopies(remote string) (files []string) {
	if remote == "" {
		return nil
	}
	if w.cfg.Private {
		return []string{filepath.FromSlash(remote)}
	}
	if w.cfg.ModelsDir == "" {
		return nil
	}
	name := path.Base(remote)
	for _, relative := range []string{name, filepath.Join(path.Base(path.Dir(remote)), name)} {
		if filepath.IsLocal(relative) {
			files = append(files, filepath.Join(w.cfg.ModelsDir, relative))
		}
	}
	return files
}
