package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// A cache file is a weight's chunks, each followed by its CRC-32C.
const (
	chunkBytes = 256 << 10 // stays in a core's cache between being read, checked and copied
	crcBytes   = 4
)

// An embedding can be half of a worker's share, so a weight is read in spans,
// several at once.
const (
	spanBytes  = 64 * chunkBytes
	maxReaders = 8
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	buffers    = sync.Pool{New: func() any { return new([chunkBytes + crcBytes]byte) }}
)

func takeBuffer() *[chunkBytes + crcBytes]byte {
	buffer, _ := buffers.Get().(*[chunkBytes + crcBytes]byte)
	return buffer
}

// storedBytes is the room in a file that a weight's first n bytes take.
func storedBytes(n int64) int64 { return n + (n+chunkBytes-1)/chunkBytes*crcBytes }

// weight is what a request names.
type weight struct {
	hash Hash
	size int64
}

// checksum also covers where the chunk belongs, so that it fails anywhere else.
func (w weight) checksum(chunk []byte, offset int64) uint32 {
	place := binary.LittleEndian.AppendUint64(w.hash[:], uint64(w.size))
	place = binary.LittleEndian.AppendUint64(place, uint64(offset))
	return crc32.Update(crc32.Checksum(place, castagnoli), castagnoli, chunk)
}

// chunkFunc receives a chunk with spare capacity for a checksum. It must not keep it.
type chunkFunc func(chunk []byte, offset int64) error

// readFile passes a cache file's chunks that end by limit to use, up to the
// first that is missing or damaged, and returns how many bytes they hold. Its
// only errors are those of use.
func (w weight) readFile(path string, limit int64, use chunkFunc) (good int64, err error) {
	file, openErr := os.Open(path)
	if openErr != nil {
		return 0, nil // an unreadable file is a miss
	}
	defer file.Close()
	return w.readSpan(file, 0, limit, use)
}

// readWhole passes a cache file's chunks to use, in any order and several at
// once, and reports whether all were sound. Its only errors are those of use.
func (w weight) readWhole(path string, use chunkFunc) (sound bool, err error) {
	file, openErr := os.Open(path)
	if openErr != nil {
		return false, nil // an unreadable file is a miss
	}
	defer file.Close()
	var spoiled atomic.Bool
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxReaders))
	for from := int64(0); from < w.size && !spoiled.Load(); from += spanBytes {
		group.Go(func() error {
			to := min(from+spanBytes, w.size)
			good, err := w.readSpan(file, from, to, use)
			if good < to {
				spoiled.Store(true)
			}
			return err
		})
	}
	err = group.Wait()
	return !spoiled.Load(), err
}

// readSpan is readFile from the chunk at from. It returns where the good chunks end.
func (w weight) readSpan(file io.ReaderAt, from, limit int64, use chunkFunc) (good int64, err error) {
	buffer := takeBuffer()
	defer buffers.Put(buffer)
	for good = from; good < w.size; {
		n := min(chunkBytes, w.size-good)
		if good+n > limit {
			break
		}
		got, _ := file.ReadAt(buffer[:n+crcBytes], storedBytes(good))
		if int64(got) != n+crcBytes || binary.LittleEndian.Uint32(buffer[n:]) != w.checksum(buffer[:n], good) {
			break
		}
		if err := use(buffer[:n], good); err != nil {
			return good, err
		}
		good += n
	}
	return good, nil
}

// readChunks passes a weight's bytes from offset to size, which src holds, to use.
func readChunks(src io.Reader, offset, size int64, use chunkFunc) error {
	buffer := takeBuffer()
	defer buffers.Put(buffer)
	for ; offset < size; offset += chunkBytes {
		chunk := buffer[:min(chunkBytes, size-offset)]
		if n, err := io.ReadFull(src, chunk); err != nil {
			if errors.Is(err, io.EOF) {
				err = io.ErrUnexpectedEOF
			}
			return fmt.Errorf("the weight stopped after %d of %d bytes: %w", offset+int64(n), size, err)
		}
		if err := use(chunk, offset); err != nil {
			return err
		}
	}
	return nil
}

func writeAt(dst io.WriterAt, chunk []byte, offset int64) error {
	if dst == nil {
		return nil
	}
	_, err := dst.WriteAt(chunk, offset)
	return err
}
