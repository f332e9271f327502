package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

const (
	maxAttempts  = 4 // in a row that bring nothing new
	lockInterval = 100 * time.Millisecond
	incomplete   = ".incomplete" // ends the name of a blob that is arriving
)

var errCorrupt = errors.New("what arrived does not match the hub's size and checksum: try again, and suspect any proxy on the way")

// Download fetches what the cache lacks of m, and returns the path of its folder
// or of its first GGUF file. It calls progress, if not nil, from the caller's
// goroutine, with the bytes done out of m.MissingBytes.
func (c *Client) Download(ctx context.Context, m *Model, progress func(done, total int64)) (string, error) {
	if m.canRun() && !m.latest {
		c.fetchExtras(ctx, m, progress)
		return m.path(), ctx.Err()
	}
	done, told, total := int64(0), int64(-1), m.MissingBytes()
	for _, f := range m.Files {
		report := func(n int64) {
			if now := done + min(n, f.Size); progress != nil && !f.Cached && now != told {
				told = now
				progress(now, total)
			}
		}
		if err := c.fetch(ctx, m, f, report); err != nil {
			return "", fmt.Errorf("%s: %s: %w", m.Name, f.Name, err)
		}
		if report(f.Size); !f.Cached {
			done += f.Size
		}
	}
	if m.latest {
		if err := m.repo.saveAsMain(m.listing); err != nil {
			return "", fmt.Errorf("%s: %w", m.Name, unwritable(err))
		}
	}
	return m.path(), nil
}

// fetchExtras tries once to complete a cached model, which must start without
// a network too.
func (c *Client) fetchExtras(ctx context.Context, m *Model, progress func(done, total int64)) {
	once := *c
	once.impatient = true
	for _, f := range m.Files {
		report := func(n int64) {
			if progress != nil && f.isWeights() {
				progress(n, f.Size)
			}
		}
		if err := once.fetch(ctx, m, f, report); err != nil {
			c.Notify(fmt.Sprintf("%s: going on without %s: %v", m.Name, f.Name, err))
			return
		}
	}
}

// fetch puts f in the snapshot, under the lock that huggingface_hub takes for it.
func (c *Client) fetch(ctx context.Context, m *Model, f File, report func(int64)) error {
	if m.inSnapshot(f) {
		return nil
	}
	if err := checkDigests([]File{f}); err != nil {
		return err
	}
	blob := m.repo.blob(f)
	for _, path := range []string{blob, m.repo.lock(f)} {
		if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
			return unwritable(err)
		}
	}
	lock := flock.New(m.repo.lock(f), flock.SetPermissions(fileMode))
	defer lock.Close()
	for {
		if locked, err := lock.TryLock(); err != nil {
			return unwritable(err)
		} else if locked {
			break
		}
		if info, err := os.Stat(blob + incomplete); err == nil {
			report(info.Size()) // the other process's progress
		}
		if err := pause(ctx, lockInterval); err != nil {
			return err
		}
	}
	if m.inSnapshot(f) {
		return nil
	}
	if !isIntact(blob, f) {
		if err := c.fetchBlob(ctx, c.fileURL(m.repo.name, m.listing.Commit, f), f, blob, report); err != nil {
			return err
		}
	}
	return m.repo.link(m.listing.Commit, f)
}

// isIntact checks a blob that is about to get a name. Someone told to download a
// damaged file again deletes its name, which leaves the blob.
func isIntact(blob string, f File) bool {
	file, err := os.Open(blob)
	if err != nil {
		return false
	}
	defer file.Close()
	hasher := newHasher(f)
	_, err = io.Copy(hasher, file)
	return err == nil && hex.EncodeToString(hasher.Sum(nil)) == f.Digest
}

func (c *Client) fetchBlob(ctx context.Context, address *url.URL, f File, blob string, report func(int64)) error {
	file, err := os.OpenFile(blob+incomplete, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return err
	}
	defer file.Close()
	t := &transfer{File: f, out: file, hasher: newHasher(f), report: report}
	if t.have, err = io.Copy(t.hasher, file); err != nil {
		return err
	}
	resumed := t.have > 0
	err = c.complete(ctx, address, t)
	if errors.Is(err, errCorrupt) && resumed {
		if err = t.restart(); err == nil {
			err = c.complete(ctx, address, t)
		}
	}
	if err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		return os.Rename(file.Name(), blob)
	}
	if errors.Is(err, errCorrupt) {
		_ = os.Remove(file.Name()) // else the next attempt starts it afresh
	}
	return err
}

// complete fetches the rest of a file, for as long as attempts bring something new.
func (c *Client) complete(ctx context.Context, address *url.URL, t *transfer) error {
	for failures, most := 0, t.have; t.have < t.Size; {
		err := c.get(ctx, address, fmt.Sprintf("%d-", t.have), t.receive)
		if err == nil {
			break
		}
		if t.have > most {
			failures, most = 0, t.have
		}
		failures++
		if err := c.backOff(ctx, err, failures); err != nil {
			return err
		}
	}
	if t.have != t.Size || hex.EncodeToString(t.hasher.Sum(nil)) != t.Digest {
		return errCorrupt
	}
	return nil
}

// transfer is a file that is arriving, and the hash of what it has so far.
type transfer struct {
	File
	out    *os.File
	hasher hash.Hash
	have   int64
	report func(int64)
}

func (t *transfer) receive(resp *http.Response) error {
	if resp.StatusCode != http.StatusPartialContent {
		if err := t.restart(); err != nil {
			return err
		}
	} else if !startsAt(resp, t.have) {
		return errCorrupt
	}
	// One byte more than is due shows up a body that is too long.
	_, err := io.CopyBuffer(t, io.LimitReader(resp.Body, t.Size-t.have+1), make([]byte, 256<<10))
	if err == nil && t.have < t.Size {
		return fmt.Errorf("%w (the file stopped after %d of %d bytes)", ErrNoNetwork, t.have, t.Size)
	}
	return err
}

func (t *transfer) Write(p []byte) (int, error) {
	n, err := t.out.WriteAt(p, t.have)
	t.hasher.Write(p[:n])
	t.have += int64(n)
	t.report(t.have)
	return n, err
}

func (t *transfer) restart() error {
	t.have, t.hasher = 0, newHasher(t.File)
	return t.out.Truncate(0)
}

func newHasher(f File) hash.Hash {
	if len(f.Digest) == 2*sha256.Size {
		return sha256.New()
	}
	hasher := sha1.New() // how Git names a file
	fmt.Fprintf(hasher, "blob %d\x00", f.Size)
	return hasher
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
