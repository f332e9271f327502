// Package user says whose request some work is for. The user travels in the request's
// context, so every cache and queue on the way can keep users apart.
package user

import (
	"context"
	"crypto/sha256"
)

// ID is the holder of one API key. It is comparable. The zero ID is the only user of a
// program that has no keys.
type ID struct {
	Name string
	// Digest is the key's, so that a name which passes to another person takes nothing with it.
	Digest [sha256.Size]byte
}

// String is the name alone, so that printing an ID says nothing of its key.
func (id ID) String() string { return id.Name }

// Hash names content in a cache. No two users have the same name for the same content.
func (id ID) Hash(content []byte) [sha256.Size]byte {
	h := sha256.New()
	h.Write(id.Digest[:])
	h.Write(content)
	h.Write([]byte(id.Name))
	return [sha256.Size]byte(h.Sum(nil))
}

type contextKey struct{}

// With returns a context for a user's request.
func With(ctx context.Context, id ID) context.Context {
	return context.WithValue(ctx, contextKey{}, id)
}

// From returns the user of a request's context.
func From(ctx context.Context) ID {
	id, _ := ctx.Value(contextKey{}).(ID)
	return id
}
