// Package keys reads API keys, and says whose a key is. It keeps only their digests.
package keys

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/llm/user"
)

// Holder is the user of a key.
type Holder struct {
	ID    user.ID
	Admin bool // may see every key's usage
}

// Ring is the keys that a server accepts. It is safe for concurrent use.
type Ring struct {
	holders atomic.Pointer[[]Holder]

	// These are set if there is a file to watch.
	path   string
	check  Check
	loaded [sha256.Size]byte // the digest of its text at the start
}

func newRing(holders ...Holder) *Ring {
	r := new(Ring)
	r.holders.Store(&holders)
	return r
}

// Bare returns a ring of one key with no name.
func Bare(key string, check Check) (*Ring, error) {
	h, err := parseBare(key, check)
	if err != nil {
		return nil, err
	}
	return newRing(h), nil
}

// Open reads a file of one bare key, or of named keys.
func Open(path string, check Check) (*Ring, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	r, err := parse(text, check)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	// A pipe can be read only once.
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && !isBare(text) {
		r.path, r.check, r.loaded = path, check, digest(text)
	}
	return r, nil
}

func parse(text string, check Check) (*Ring, error) {
	if isBare(text) {
		return Bare(text, check)
	}
	holders, err := parseNamed(text, check)
	if err != nil {
		return nil, err
	} else if len(holders) == 0 {
		return nil, fmt.Errorf("it has only comments: add a line NAME: KEY, for which %s", advice)
	}
	return newRing(holders...), nil
}

// Len is the number of keys.
func (r *Ring) Len() int { return len(*r.holders.Load()) }

// Find returns a key's holder. It compares digests, and all of them, so its time
// tells nothing of any key's length, characters or place.
func (r *Ring) Find(key string) (Holder, bool) {
	holders, got, at := *r.holders.Load(), digest(key), -1
	for i := range holders {
		at = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(got[:], holders[i].ID.Digest[:]), i, at)
	}
	if at < 0 {
		return Holder{}, false
	}
	return holders[at], true
}

const pollInterval = time.Second

// Watch follows a file of named keys until ctx ends. For any other ring it returns at once.
// It reads the file rather than trust its times, which a copy or a swapped link may keep.
func (r *Ring) Watch(ctx context.Context, log *slog.Logger) {
	if r.path == "" {
		return
	}
	type reading struct {
		text    [sha256.Size]byte
		failure string
	}
	applied := reading{text: r.loaded}
	for last := applied; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollInterval):
		}
		text, err := readFile(r.path)
		now := reading{text: digest(text)}
		if err != nil {
			now.failure = err.Error()
		}
		// A file that is half written could have a key cut short, so it must read the same twice.
		if now == last && now != applied {
			if applied = now; err != nil {
				log.Error("cannot read the API keys, so they stay as they were", "error", err)
			} else {
				r.reload(text, log)
			}
		}
		last = now
	}
}

// reload takes no bare key, since a line that has lost its key would be taken for one.
func (r *Ring) reload(text string, log *slog.Logger) {
	holders, err := parseNamed(text, r.check)
	if err == nil {
		r.holders.Store(&holders)
		log.Info("read the API keys again", "file", r.path, "keys", len(holders))
		return
	}
	// A slip on one line must neither keep a revoked key alive nor lock everyone out.
	present := map[[sha256.Size]byte]bool{}
	for _, word := range slices.Concat(wordsOf(text)...) {
		present[digest(word)] = true
	}
	holders = slices.DeleteFunc(slices.Clone(*r.holders.Load()), func(h Holder) bool { return !present[h.ID.Digest] })
	r.holders.Store(&holders)
	log.Error("the file of API keys has a mistake, so keys that left it are revoked and nothing else changes", "file", r.path, "error", err, "keys", len(holders))
}
