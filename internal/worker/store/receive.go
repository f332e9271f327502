package store

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/zeebo/blake3"
)

// ErrResumeLost means that the start of a weight, which Load found, has since
// gone or proved wrong. The weight must be sent again from its first byte.
var ErrResumeLost = errors.New("the cached start of the weight is lost")

// Receive copies a weight's bytes from offset from, which is zero or what Load
// returned, out of src into dst and the cache, and checks the whole against
// hash. It writes the bytes before from to dst again, so that dst holds exactly
// what was hashed. If src breaks off, what did arrive is kept for Load.
func (s *Store) Receive(hash Hash, size, from int64, src io.Reader, dst io.WriterAt) error {
	w := weight{hash, size}
	hasher, file := blake3.New(), s.newPartial(w)
	defer file.suspend()
	take := func(chunk []byte, offset int64) error {
		if offset == 0 {
			hasher.Reset()
		}
		_, _ = hasher.Write(chunk) // never fails
		file.write(chunk, offset)
		return writeAt(dst, chunk, offset)
	}
	if from != 0 {
		if err := s.replay(w, from, take); err != nil {
			return err
		}
		file.supersedeOthers()
	}
	if err := readChunks(src, from, size, take); err != nil {
		return err
	}
	if Hash(hasher.Sum(nil)) == hash {
		file.commit()
		return nil
	}
	file.discard()
	if from == 0 {
		return ErrMismatch
	}
	s.removePartials(hash, "")
	return ErrResumeLost
}

// replay passes a weight's first n bytes to take, from any file that has them.
func (s *Store) replay(w weight, n int64, take chunkFunc) error {
	if s == nil {
		return ErrResumeLost
	}
	for _, path := range append(s.partialPaths(w.hash), s.wholePath(w.hash)) {
		if good, err := w.readFile(path, n, take); good == n || err != nil {
			return err
		}
	}
	return ErrResumeLost
}

// partial is a weight on its way into the cache. Once it has failed or ended,
// file is nil and its methods do nothing.
type partial struct {
	weight
	store   *Store
	file    *os.File
	out     io.WriteCloser // to file
	written int64
}

func (s *Store) newPartial(w weight) *partial {
	p := &partial{weight: w, store: s}
	if !s.Keeps() || w.size <= 0 {
		return p
	}
	if err := s.reserve(w, p.create); err != nil {
		p.fail(err)
	}
	return p
}

// create gives the file its full length at once, so that others count it in full.
func (p *partial) create() (err error) {
	pattern := p.hash.String() + ".*"
	p.file, err = os.CreateTemp(p.store.partialDir, pattern)
	if errors.Is(err, fs.ErrNotExist) && p.store.makeDirs() == nil { // someone deleted the cache
		p.file, err = os.CreateTemp(p.store.partialDir, pattern)
	}
	if err != nil {
		return err
	}
	p.out = writerFor(p.file, p.size)
	p.store.growing.Store(p.file.Name(), nil)
	return p.file.Truncate(storedBytes(p.size))
}

func (p *partial) write(chunk []byte, offset int64) {
	if p.file != nil && offset < p.written { // the start is being replayed from another file
		p.discard()
		*p = *p.store.newPartial(p.weight)
	}
	if p.file == nil {
		return
	}
	record := binary.LittleEndian.AppendUint32(chunk, p.checksum(chunk, offset))
	if _, err := p.out.Write(record); err != nil {
		p.fail(err)
	}
	p.written = offset + int64(len(chunk))
}

// supersedeOthers removes the files that this one was resumed from.
func (p *partial) supersedeOthers() {
	if p.file != nil {
		p.store.removePartials(p.hash, p.file.Name())
	}
}

func (p *partial) commit() {
	if p.file == nil {
		return
	}
	err := errors.Join(p.flush(), p.file.Close())
	if err == nil {
		err = os.Rename(p.file.Name(), p.store.wholePath(p.hash))
	}
	switch {
	case err == nil:
		p.end()
		p.store.removePartials(p.hash, "")
	case errors.Is(err, fs.ErrNotExist): // evicted, or another writer finished first
		p.discard()
	default:
		p.fail(err)
	}
}

// suspend keeps what has been written, for a later transfer to resume from.
func (p *partial) suspend() {
	if p.file == nil {
		return
	}
	if p.written == 0 || p.flush() != nil || p.file.Truncate(storedBytes(p.written)) != nil || p.file.Close() != nil {
		p.discard()
		return
	}
	p.end()
}

func (p *partial) fail(err error) {
	p.store.noteFailure(err)
	p.discard()
}

func (p *partial) discard() {
	if p.file != nil {
		_, _ = p.flush(), p.file.Close()
		_ = os.Remove(p.file.Name())
		p.end()
	}
}

// flush returns once all that was written is in the file.
func (p *partial) flush() error {
	out := p.out
	p.out = plainWriter{p.file}
	return out.Close()
}

func (p *partial) end() {
	p.store.growing.Delete(p.file.Name())
	p.file = nil
}
