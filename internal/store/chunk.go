package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sync"
)

// A cache file is a weight's chunks, each followed by its CRC-32C.
const (
	chunkBytes = 256 << 10 // stays in a core's cache between being read, checked and copied
	crcBytes   = 4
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
	buffer := takeBuffer()
	defer buffers.Put(buffer)
	for good < w.size {
		n := min(chunkBytes, w.size-good)
		if good+n > limit {
			break
		}
		got, _ := io.ReadFull(file, buffer[:n+crcBytes])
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
