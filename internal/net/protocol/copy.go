package protocol

import (
	"errors"
	"io"
	"sync"
)

const chunkSize = 1 << 20

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// Copy moves size bytes in large, whole chunks, as streams and devices like them.
func Copy(dst io.Writer, src io.Reader, size int64) error {
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	for ; size > 0; size -= chunkSize {
		piece := chunk[:min(size, chunkSize)]
		if _, err := io.ReadFull(src, piece); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		if _, err := dst.Write(piece); err != nil {
			return err
		}
	}
	return nil
}
