// Package saved keeps the file in which a machine remembers its cluster.
package saved

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/weft/weft/internal/net/userkey"
	"github.com/weft/weft/rpc"
)

const (
	version = 1
	// maxAddresses is enough, since any one worker leads to the rest.
	maxAddresses = 16
	maxFileBytes = 64 << 10
)

// Cluster is what a machine needs to find its cluster again.
type Cluster struct {
	Key rpc.Key `json:"key"`
	// Addresses are where other workers were seen, the latest first.
	Addresses []string `json:"addresses"`
	// CodeHash names the code that this machine last paired with, if any.
	CodeHash string `json:"code_hash,omitempty"`
}

type header struct {
	Version int `json:"version"`
}

// DefaultPath is beside the default config file.
func DefaultPath() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "weft", "cluster.json"), err
}

// Read reads the file at path, whatever its permissions.
func Read(path string) (c Cluster, err error) {
	f, err := os.Open(path)
	if err != nil {
		return c, fmt.Errorf("the saved cluster: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileBytes))
	if err != nil {
		return c, fmt.Errorf("the saved cluster: %w", err)
	}
	var h header
	if json.Unmarshal(text, &h) == nil && h.Version > version {
		return c, fmt.Errorf("the saved cluster %s is version %d, and this weft reads version %d: upgrade weft", path, h.Version, version)
	}
	// The decoder's own error could quote the key.
	if h.Version != version || json.Unmarshal(text, &c) != nil || c.Key.IsZero() || len(c.Addresses) > maxAddresses {
		return Cluster{}, fmt.Errorf("%s is damaged, or is no saved cluster: remove it, and pair this machine again", path)
	}
	return c, nil
}

// Write replaces the file at path with one that only its owner can read.
func Write(path string, c Cluster) error {
	c.Addresses = latest(c.Addresses)
	text, err := json.MarshalIndent(struct {
		header
		Cluster
	}{header{version}, c}, "", "  ")
	if err == nil {
		err = userkey.Replace(path, append(text, '\n'))
	}
	if err != nil {
		return fmt.Errorf("saving the cluster: %w: name another place with --cluster-file", err)
	}
	return nil
}

// Remember adds addresses to the file at path, if that still holds the cluster of key.
func Remember(path string, key rpc.Key, addresses []string) error {
	c, err := Read(path)
	if err != nil || c.Key != key {
		return err
	}
	if !slices.ContainsFunc(latest(addresses), func(a string) bool { return !slices.Contains(c.Addresses, a) }) {
		return nil
	}
	c.Addresses = slices.Concat(addresses, c.Addresses)
	return Write(path, c)
}

// latest keeps the first of the addresses, each once.
func latest(addresses []string) []string {
	kept := []string{}
	for _, address := range addresses {
		if len(kept) < maxAddresses && !slices.Contains(kept, address) {
			kept = append(kept, address)
		}
	}
	return kept
}
