package rpc

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"unique"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// keyPrefix carries the version of the key's format and of its derivations.
const keyPrefix = "weft1-"

// Key is the secret that a cluster's workers and coordinators share. The zero
// Key stands for [UserKey], and works on loopback only. Packages fmt and slog do not
// show the secret; an encoder that calls [Key.MarshalText], such as encoding/json, does.
type Key struct {
	// Behind a pointer, fmt cannot reach it even in a struct's unexported field.
	// Equal keys still compare equal.
	secret unique.Handle[string]
}

const secretBytes = 32

func keyOf(secret []byte) Key { return Key{unique.Make(string(secret))} }

func (k Key) bytes() []byte {
	if k.IsZero() {
		return make([]byte, secretBytes)
	}
	return []byte(k.secret.Value())
}

// NewKey returns a random key.
func NewKey() Key {
	secret := make([]byte, secretBytes)
	_, _ = rand.Read(secret) // documented never to fail
	return keyOf(secret)
}

// ReadKey reads a file that holds a key's text.
func ReadKey(path string) (Key, error) {
	const maxFile = 4 << 10
	var k Key
	f, err := os.Open(path)
	if err != nil && new(Key).UnmarshalText([]byte(path)) == nil {
		return k, errors.New("a key was given in place of a file's name: save it in a file, and name that")
	}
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

// IsZero reports whether k is the zero Key.
func (k Key) IsZero() bool { return k == Key{} }

// String hides the secret, so that printing a configuration does not leak it.
func (k Key) String() string { return keyPrefix + "(secret)" }

// LogValue hides the secret from slog, which would call MarshalText.
func (k Key) LogValue() slog.Value { return slog.StringValue(k.String()) }

// MarshalText returns the key as it is kept in a file.
func (k Key) MarshalText() ([]byte, error) {
	return hex.AppendEncode([]byte(keyPrefix), k.bytes()), nil
}

// UnmarshalText reads a key, in any letter case and with any space around it.
func (k *Key) UnmarshalText(text []byte) error {
	digits, ok := strings.CutPrefix(strings.ToLower(strings.TrimSpace(string(text))), keyPrefix)
	secret, err := hex.DecodeString(digits)
	if !ok || err != nil || len(secret) != secretBytes || [secretBytes]byte(secret) == [secretBytes]byte{} {
		return errors.New("this is not a cluster key, which is " + keyPrefix + " and 64 hex digits: copy the cluster's key again, or make a new one with `coordinator keygen`")
	}
	*k = keyOf(secret)
	return nil
}

// Derive returns 32 bytes that only holders of the key know, different for each
// purpose. The zero Key holds no secret: see [Listener.Derive].
func (k Key) Derive(purpose string) []byte {
	derived, _ := hkdf.Key(sha256.New, k.bytes(), nil, keyPrefix+purpose, 32) // fails only for a far greater length
	return derived
}
