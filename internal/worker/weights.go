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

// fill gives b a weight's bytes: from this machine's copy of the file, else the
// cache, else a worker that the client names, else the client. Every way checks them.
func (w *Worker) fill(s *rpc.Stream, b *buffer, weight *protocol.Weight) error {
	hash := store.Hash(weight.Hash)
	for _, file := range w.ownCopies(weight.Path) {
		if store.LoadFromFile(file, viewOf(weight, b.size), hash, b.size, b) == nil {
			w.counters.fromFiles.Add(b.size)
			return nil
		}
	}
	have, err := w.cfg.Cache.Load(hash, b.size, b)
	w.counters.fromCache.Add(have)
	if err == nil && have < b.size && weight.From != "" {
		have, err = w.fetch(s, b, weight, have)
	}
	if err != nil || have == b.size {
		return err
	}
	if err := respond(s, protocol.Response{Have: have}); err != nil {
		return err
	}
	err = w.receive(hash, have, s, b)
	switch {
	case errors.Is(err, store.ErrMismatch), errors.Is(err, store.ErrResumeLost):
		return fmt.Errorf("%w: %w", protocol.ErrResend, err)
	case err == nil:
		w.counters.fromNetwork.Add(b.size - have)
	}
	return err
}

// receive completes b, and its copy in the cache, with the bytes from have on.
func (w *Worker) receive(hash store.Hash, have int64, src io.Reader, b *buffer) error {
	err := w.cfg.Cache.Receive(hash, b.size, have, src, b)
	if failure := w.cfg.Cache.TakeFailure(); failure != nil && w.counters.cacheFailures.Add(1) == 1 {
		w.log.Warn("weights are not being cached, so the next load will be slower", "error", failure)
	}
	return err
}

// viewOf picks a weight's bytes from its file.
func viewOf(weight *protocol.Weight, size int64) func(io.ReaderAt) io.ReaderAt {
	view := shard.Source{Start: weight.Offset, Run: size, Stride: size, Count: 1}
	if weight.Run > 0 && weight.Run <= weight.Stride && weight.Stride <= graph.MaxTensorBytes {
		view.Run, view.Stride, view.Count = weight.Run, weight.Stride, size/weight.Run
	}
	return func(file io.ReaderAt) io.ReaderAt {
		view.Whole = file
		return view
	}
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
