package store

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/zeebo/blake3"

	"github.com/weft/weft/internal/shard"
)

// Hash names a weight: it is the BLAKE3 of its bytes.
type Hash [32]byte

// ErrMismatch means that the bytes are not those that the hash names. They have
// reached the destination, and must not be computed with.
var ErrMismatch = errors.New("the weight's bytes do not match its hash")

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

func parseHash(text string) (Hash, bool) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != len(Hash{}) {
		return Hash{}, false
	}
	return Hash(raw), true
}

// Sum returns the hash of the first size bytes of src.
func Sum(src io.ReaderAt, size int64) (Hash, error) {
	return copyAndSum(io.NewSectionReader(src, 0, size), size, nil)
}

// LoadFromFile copies a weight, which view picks from a worker's own copy of a
// model file, into dst. It returns ErrMismatch if the file holds something else there.
func LoadFromFile(path string, view shard.Source, hash Hash, size int64, dst io.WriterAt) error {
	// Opening a named pipe would block.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	view.Whole = file
	sum, err := copyAndSum(io.NewSectionReader(view, 0, size), size, dst)
	if err == nil && sum != hash {
		err = ErrMismatch
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// copyAndSum hashes size bytes of src, and copies them to dst unless it is nil.
func copyAndSum(src io.Reader, size int64, dst io.WriterAt) (Hash, error) {
	hasher := blake3.New()
	err := readChunks(src, 0, size, func(chunk []byte, offset int64) error {
		_, _ = hasher.Write(chunk) // never fails
		return writeAt(dst, chunk, offset)
	})
	return Hash(hasher.Sum(nil)), err
}
