package rpc

import (
	"fmt"
	"sync"

	"github.com/weft/weft/internal/net/userkey"
)

// userKeys holds each key that was read, by its path, so that a process keeps one
// key even if the file is replaced.
var userKeys = struct {
	sync.Mutex
	byPath map[string]Key
}{byPath: map[string]Key{}}

// UserKey returns the key that [Listen] and [Dial] use in place of the zero Key.
// It is in weft/local.key under [os.UserConfigDir], which is made on first use and
// which only its owner can read.
func UserKey() (Key, error) {
	key, err := loadUserKey()
	if err != nil {
		return Key{}, fmt.Errorf("no key was given, and this user's own cannot be used (%w): "+
			"make one with `coordinator keygen`, and pass it to both programs with --key-file", err)
	}
	return key, nil
}

func loadUserKey() (key Key, err error) {
	if userkey.Ephemeral != "" {
		err = key.UnmarshalText([]byte(userkey.Ephemeral))
		return key, err
	}
	path, err := userkey.Path()
	if err != nil {
		return key, err
	}
	userKeys.Lock()
	defer userKeys.Unlock()
	if key, ok := userKeys.byPath[path]; ok {
		return key, nil
	}
	fresh, _ := NewKey().MarshalText() // never fails
	if err := userkey.Ensure(path, append(fresh, '\n')); err != nil {
		return key, err
	}
	if key, err = ReadKey(path); err == nil {
		userKeys.byPath[path] = key
	}
	return key, err
}

// orUserKey is the key that protects connections made with k.
func (k Key) orUserKey() (Key, error) {
	if k.IsZero() {
		return UserKey()
	}
	return k, nil
}
