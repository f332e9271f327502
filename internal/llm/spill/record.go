package spill

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/hex"
)

// Key names a record and encrypts it. It must be a cryptographic hash of all that the
// record's bytes depend on, and it is never stored.
type Key [sha256.Size]byte

// name is the record's file name, from which the key cannot be had.
func (k Key) name() string {
	sum := sha256.Sum256(k[:])
	return hex.EncodeToString(sum[:])
}

// A file is the header, a random nonce, and the record under AES-256-GCM, which covers the header too.
const (
	header   = "weft prefix 1\n"
	overhead = len(header) + 12 + 16
)

func (k Key) cipher() cipher.AEAD {
	block, _ := aes.NewCipher(k[:]) // these fail only for other sizes
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func (k Key) seal(data []byte) []byte {
	file := append(make([]byte, 0, len(data)+overhead), header...)
	return k.cipher().Seal(file, nil, data, []byte(header))
}

// open fills data from a file, and reports whether that is whole, and was sealed with k.
func (k Key) open(data, file []byte) bool {
	sealed, ok := bytes.CutPrefix(file, []byte(header))
	if !ok || len(file) != len(data)+overhead {
		return false
	}
	_, err := k.cipher().Open(data[:0], nil, sealed, []byte(header))
	return err == nil
}
