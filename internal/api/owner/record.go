// Package owner lets a user's commands find and manage the servers that this user runs.
//
// A server keeps a record that only its owner can read, and holds a lock beside it. A
// record whose lock is free is a dead server's, and its port, which may now be another
// program's, is never contacted.
package owner

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// Server is the record of a running server.
type Server struct {
	URL string `json:"url"`
	// Token stands in for an API key, and opens the owner's routes. It dies with the server.
	Token string `json:"token"`
}

// recordDir has the format's version in its name. It ignores --cache-dir, so that no flag is needed to find it.
func recordDir() (string, error) {
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "weft", "servers-v1"), err
}

func lockOf(record string) *flock.Flock {
	return flock.New(strings.TrimSuffix(record, ".json") + ".lock")
}

// Announce records a server that listens at address, until withdraw is called or the process ends.
func Announce(address *net.TCPAddr) (s Server, withdraw func(), err error) {
	dir, err := recordDir()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return Server{}, nil, err
	}
	Running() // which clears away the records of dead servers
	reached := *address
	if reached.IP.IsUnspecified() {
		reached.IP = net.IPv4(127, 0, 0, 1)
	}
	s = Server{URL: "http://" + strings.Replace(reached.String(), "%", "%25", 1), Token: rand.Text()}
	path := filepath.Join(dir, rand.Text()+".json")
	lock := lockOf(path)
	withdraw = func() { discard(path, lock) }
	text, err := json.Marshal(s)
	// The lock comes first, so that nobody takes the new record for a dead server's.
	if err = errors.Join(err, lock.Lock()); err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err != nil {
		withdraw()
		return Server{}, nil, err
	}
	return s, withdraw, nil
}

// discard may fail, since whatever is left counts as a dead server's.
func discard(record string, lock *flock.Flock) {
	_ = os.Remove(record)
	_ = lock.Close()
	_ = os.Remove(lock.Path())
}

// Running returns this user's servers.
func Running() (servers []Server) {
	dir, err := recordDir()
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		lock := lockOf(path)
		// A shared lock, or two commands that look at once would take each other for the server.
		if dead, err := lock.TryRLock(); dead {
			discard(path, lock)
		} else if err == nil {
			var s Server
			if text, _ := os.ReadFile(path); json.Unmarshal(text, &s) == nil {
				servers = append(servers, s)
			}
		}
	}
	return servers
}
