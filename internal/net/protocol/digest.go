package protocol

import (
	"bytes"

	"github.com/zeebo/blake3"
)

// DigestChunk is the bytes that one [Digest] covers. A request for digests names a range
// of a buffer, and one for each chunk of it follows the response. The last may be short.
const DigestChunk = 64 << 10

// Digest tells whether two chunks are equal. That of a chunk of zeros is zeros.
type Digest [16]byte

var zeroChunk [DigestChunk]byte

// DigestOf digests up to DigestChunk bytes.
func DigestOf(chunk []byte) (d Digest) {
	if !bytes.Equal(chunk, zeroChunk[:len(chunk)]) {
		sum := blake3.Sum256(chunk)
		copy(d[:], sum[:])
	}
	return d
}
