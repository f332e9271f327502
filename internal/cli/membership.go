package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/weft/weft/internal/net/pair"
	"github.com/weft/weft/internal/net/saved"
	"github.com/weft/weft/internal/net/userkey"
	"github.com/weft/weft/rpc"
)

// Path is where the cluster is saved, or would be.
func (f Saved) Path() (string, error) {
	if f.ClusterFile != "" {
		return f.ClusterFile, nil
	}
	path, err := saved.DefaultPath()
	if err != nil {
		return "", fmt.Errorf("there is no place to save a cluster (%w): name one with --cluster-file", err)
	}
	return path, nil
}

// read returns a zero key if no cluster is saved. A file that the user has named must
// exist, and like a key file may have any permissions.
func (f Saved) read() (saved.Cluster, error) {
	if f.ClusterFile != "" {
		c, err := saved.Read(f.ClusterFile)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w: pair this machine to make it, or correct --cluster-file", err)
		}
		return c, err
	}
	path, err := saved.DefaultPath()
	info, statErr := os.Stat(path)
	switch exists := err == nil && statErr == nil; {
	case !exists: // a service's account often has no home, or may not enter it
		return saved.Cluster{}, nil
	case !userkey.IsPrivate(info):
		return saved.Cluster{}, fmt.Errorf("other users can open %s, which holds the cluster key: close it with chmod 600", path)
	}
	return saved.Read(path)
}

// readIfAny is read for a command that is about to make the file.
func (f Saved) readIfAny() (saved.Cluster, error) {
	c, err := f.read()
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	return c, err
}

// Known returns the key file's cluster, or else the saved one. With neither its key is
// zero, which stands for the user's own key.
func (m Membership) Known() (c saved.Cluster, err error) {
	if m.KeyFile == "" {
		return m.read()
	}
	c.Key, err = rpc.ReadKey(m.KeyFile)
	return c, err
}

// KnownIfAny is Known for a command that can make the file that --cluster-file names.
func (m Membership) KnownIfAny() (saved.Cluster, error) {
	if m.KeyFile == "" {
		return m.readIfAny()
	}
	return m.Known()
}

// Remember adds workers' addresses to the saved cluster, if that is the one in use.
// They are only hints, so a file that is read-only or gone is no failure.
func (m Membership) Remember(key rpc.Key, addresses []string) {
	if path, err := m.Path(); err == nil && m.KeyFile == "" {
		_ = saved.Remember(path, key, addresses)
	}
}

// Redeem exchanges a code for its cluster, and saves that. It returns nil if this machine
// has paired with that code before, so that the same line can be run again.
func (m Membership) Redeem(ctx context.Context, text string) (*pair.Admission, error) {
	code, err := pair.ParseCode(text)
	if err != nil {
		return nil, err
	}
	if m.KeyFile != "" {
		return nil, errors.New("a key file is set, and would be used in place of the paired cluster: remove --key-file, WEFT_KEY_FILE or the config file's key-file")
	}
	path, err := m.Path()
	if err != nil {
		return nil, err
	}
	before, err := m.readIfAny()
	if err != nil || before.CodeHash == code.Hash() {
		return nil, err
	}
	admission, err := pair.Redeem(ctx, code, before.Key)
	if err != nil {
		return nil, err
	}
	after := saved.Cluster{Key: admission.Key, Addresses: slices.Concat(admission.Addresses, before.Addresses), CodeHash: code.Hash()}
	if err := saved.Write(path, after); err != nil {
		admission.Close()
		return nil, err
	}
	return admission, nil
}
