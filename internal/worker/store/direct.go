package store

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	// blockBytes is the size of a direct write. Go aligns so large an array to a
	// page, as direct I/O asks.
	blockBytes = 1 << 20
	// minDirectBytes is the smallest weight that is written directly.
	minDirectBytes = 2 * blockBytes
	// maxDirectWrites is how many blocks of a file may be waiting for the disk.
	maxDirectWrites = 4
)

var blocks = sync.Pool{New: func() any { return new([blockBytes]byte) }}

// directWriter fills a file from its start, past the page cache, where a weight
// would take as much fresh memory again as it has on its device. It never waits
// for the disk before Close: blocks that the disk is too slow for go to the page cache.
type directWriter struct {
	file, direct *os.File
	writes       errgroup.Group
	block        *[blockBytes]byte
	offset       int64 // of block in the file
	filled       int
}

// writerFor returns what writes a weight of size bytes to file. Closing it leaves file open.
func writerFor(file *os.File, size int64) io.WriteCloser {
	if size >= minDirectBytes {
		if direct, err := openDirect(file.Name(), os.O_WRONLY); err == nil {
			w := &directWriter{file: file, direct: direct}
			w.writes.SetLimit(maxDirectWrites)
			return w
		}
	}
	return plainWriter{file}
}

type plainWriter struct{ io.Writer }

func (plainWriter) Close() error { return nil }

func (w *directWriter) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		if w.block == nil {
			w.block, _ = blocks.Get().(*[blockBytes]byte)
		}
		copied := copy(w.block[w.filled:], p[n:])
		if n, w.filled = n+copied, w.filled+copied; w.filled == blockBytes {
			err = w.flush()
		}
	}
	return n, err
}

func (w *directWriter) flush() error {
	block, data, offset := w.block, w.block[:w.filled], w.offset
	w.block, w.filled, w.offset = nil, 0, offset+int64(len(data))
	buffered := func() error {
		defer blocks.Put(block)
		return writeAt(w.file, data, offset)
	}
	direct := func() error {
		if writeAt(w.direct, data, offset) != nil { // some file systems refuse only now
			return buffered()
		}
		blocks.Put(block)
		return nil
	}
	if len(data) == blockBytes && w.writes.TryGo(direct) {
		return nil
	}
	return buffered()
}

func (w *directWriter) Close() (err error) {
	if w.block != nil {
		err = w.flush()
	}
	return errors.Join(err, w.writes.Wait(), w.direct.Close())
}
