package store

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sync"

	"github.com/weft/weft/internal/shard"
)

// Paged is a stack of experts that stays on a disk. It is written to once, as a buffer
// would be while its hash is checked, and keeps only checksums of that. It then reads
// from the file that it is given, and fails where the bytes are no longer those.
type Paged struct {
	size, expertBytes int64
	// sums has one for each piece: the part of a chunk that is in one expert.
	sums []uint32

	file, direct *os.File // direct may be nil
	view         shard.Source
	remove       string
}

// NewPaged returns one that has no file yet.
func NewPaged(expertBytes, experts int64) *Paged {
	size := expertBytes * experts
	return &Paged{size: size, expertBytes: expertBytes, sums: make([]uint32, size/chunkBytes+experts+1)}
}

// eachPiece cuts bytes that begin and end where pieces do.
func (p *Paged) eachPiece(data []byte, offset int64, visit func(sum *uint32, piece []byte)) {
	for len(data) > 0 {
		n := min(chunkBytes-offset%chunkBytes, p.expertBytes-offset%p.expertBytes, int64(len(data)))
		visit(&p.sums[offset/chunkBytes+offset/p.expertBytes], data[:n])
		data, offset = data[n:], offset+n
	}
}

// WriteAt takes a chunk, as this package's loaders give them.
func (p *Paged) WriteAt(chunk []byte, offset int64) (int, error) {
	p.eachPiece(chunk, offset, func(sum *uint32, piece []byte) { *sum = crc32.Checksum(piece, castagnoli) })
	if p.remove != "" {
		return p.file.WriteAt(chunk, offset)
	}
	return len(chunk), nil
}

// Open has p read a view of a file. It keeps the file open, so it may be evicted or replaced meanwhile.
func (p *Paged) Open(path string, view shard.Source) (err error) {
	if p.file, err = os.Open(path); err == nil {
		p.view = view
		p.direct, _ = openDirect(path, os.O_RDONLY) // without it, reads fill the page cache too
	}
	return err
}

// OpenCached has p read the cache's copy of a weight.
func (p *Paged) OpenCached(s *Store, hash Hash) error {
	if p.Open(s.wholePath(hash), shard.Source{Run: chunkBytes, Stride: chunkBytes + crcBytes, Count: p.size/chunkBytes + 1}) != nil {
		return errors.New("experts that do not fit in memory are read from the weight cache, which has no room for them: raise the worker's --cache-size, or free its disk")
	}
	return nil
}

// Spool has p keep what is written to it, in a file of its own in dir, until Close.
func (p *Paged) Spool(dir string) (err error) {
	if err = os.MkdirAll(dir, 0o700); err == nil {
		p.file, err = os.CreateTemp(dir, "experts-*")
	}
	if err != nil {
		return fmt.Errorf("experts that do not fit in memory need room on a disk: %w", err)
	}
	p.view, p.remove = shard.Source{Run: p.size, Stride: p.size, Count: 1}, p.file.Name()
	p.direct, _ = openDirect(p.remove, os.O_RDONLY)
	_ = os.Remove(p.remove) // where an open file can go, not even a crash leaves it behind
	return nil
}

// Close may be called whether or not p has a file.
func (p *Paged) Close() {
	_, _ = p.file.Close(), p.direct.Close() // nothing that they hold is needed again
	if p.remove != "" {
		_ = os.Remove(p.remove)
	}
}

// ReadAt reads any range, but is quick only for whole experts.
func (p *Paged) ReadAt(dst []byte, offset int64) (int, error) {
	end := offset + int64(len(dst))
	if offset < 0 || end > p.size {
		return 0, io.ErrUnexpectedEOF
	}
	if first, last := offset-offset%p.expertBytes, end+(p.expertBytes-end%p.expertBytes)%p.expertBytes; first < offset || last > end {
		whole := make([]byte, last-first)
		if _, err := p.ReadAt(whole, first); err != nil {
			return 0, err
		}
		return copy(dst, whole[offset-first:]), nil
	}
	for at := offset; at < end; at += readBytes {
		if err := p.read(dst[at-offset:min(at+readBytes, end)-offset], at); err != nil {
			return 0, err
		}
	}
	sound := true
	p.eachPiece(dst, offset, func(sum *uint32, piece []byte) { sound = sound && *sum == crc32.Checksum(piece, castagnoli) })
	if !sound {
		return 0, fmt.Errorf("%s has changed since it was loaded: load the model again", p.file.Name())
	}
	return len(dst), nil
}

const (
	readBytes = 1 << 20
	// sectorBytes divides the offsets and the lengths of direct reads.
	sectorBytes = 4096
)

// bounce is large enough for Go to align it to a page.
type bounce [readBytes + 4*sectorBytes]byte

var bounces = sync.Pool{New: func() any { return new(bounce) }}

// read takes a range in one direct read, so that it is held in memory only once, if it can.
func (p *Paged) read(dst []byte, offset int64) error {
	view := p.view
	from, to := view.Locate(offset)/sectorBytes*sectorBytes, view.Locate(offset+int64(len(dst))-1)+1
	buffer, _ := bounces.Get().(*bounce)
	defer bounces.Put(buffer)
	view.Whole = p.file
	if length := (to - from + sectorBytes - 1) / sectorBytes * sectorBytes; p.direct != nil && length <= int64(len(buffer)) {
		if n, _ := p.direct.ReadAt(buffer[:length], from); int64(n) >= to-from { // some file systems refuse only now
			view.Whole, view.Start = bytes.NewReader(buffer[:n]), view.Start-from
		}
	}
	if n, err := view.ReadAt(dst, offset); n < len(dst) {
		return fmt.Errorf("%s: %w", p.file.Name(), err)
	}
	return nil
}
