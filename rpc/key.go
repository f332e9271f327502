package rpc

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// keyPrefix carries the version of the key's format and of its derivations.
const keyPrefix = "weft1-"

// Key is the secret that a cluster's workers and coordinators share. The zero
// Key is no key.
type Key struct{ secret [32]byte }

// NewKey returns a random key.
func NewKey() Key {
	var k Key
	_, _ = rand.Read(k.secret[:]) // documented never to fail
	return k
}

// ReadKey reads a file that holds a key's text.
func ReadKey(path string) (Key, error) {
	const maxFile = 4 << 10
	var k Key
	f, err := os.Open(path)
	if err != nil {
		return k, fmt.Errorf("the key file: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(f, maxFile), unicode.BOMOverride(transform.Nop)))
	if err == nil {
		err = k.UnmarshalText(text)
	}
	if err != nil {
		return k, fmt.Errorf("the key file %s: %w", path, err)
	}
	return k, nil
}

// IsZero reports whether k is no key.
func (k Key) IsZero() bool { return k == Key{} }

// String hides the secret, so that printing a configuration does not leak it.
func (k Key) String() string { return keyPrefix + "(secret)" }

// MarshalText returns the key as it is kept in a file.
func (k Key) MarshalText() ([]byte, error) {
	return hex.AppendEncode([]byte(keyPrefix), k.secret[:]), nil
}

// UnmarshalText reads a key, in any letter case and with any space around it.
func (k *Key) UnmarshalText(text []byte) error {
	digits, ok := strings.CutPrefix(strings.ToLower(strings.TrimSpace(string(text))), keyPrefix)
	secret, err := hex.DecodeString(digits)
	if !ok || err != nil || len(secret) != len(k.secret) || [32]byte(secret) == [32]byte{} {
		return errors.New("this is not a cluster key, which is " + keyPrefix + " and 64 hex digits: make one with `coordinator keygen`")
	}
	k.secret = [32]byte(secret)
	return nil
}

// Derive returns 32 bytes that only holders of the key know, different for each
// purpose.
func (k Key) Derive(purpose string) []byte {
	derived, _ := hkdf.Key(sha256.New, k.secret[:], nil, keyPrefix+purpose, 32) // fails only for a far greater length
	return derived
}
