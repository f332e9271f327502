package server

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/weft/weft/internal/ggml/backend"
)

// memoFolder holds the probes' answers. It begins with the version of the cache's layout.
const memoFolder = "v1/ggml"

// identity names all that a probe's answer depends on, given a running server.
func (o *Opener) identity(pid int) string {
	facts := []string{fmt.Sprint(backend.ProbeVersion), o.Hardware.Name, o.Hardware.Description}
	for _, v := range os.Environ() {
		if strings.HasPrefix(v, "GGML_") { // many of these turn kernels off
			facts = append(facts, v)
		}
	}
	for _, path := range append(o.Program.files(), loadedCode(pid)...) {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			facts = append(facts, fmt.Sprint(path, " ", info.Size(), " ", info.ModTime().UnixNano()))
		}
	}
	slices.Sort(facts)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(slices.Compact(facts), "\n"))))
}

// files lists the program, and ggml's libraries where builds and packages put them.
func (p Program) files() []string {
	files := []string{string(p)}
	dirs := []string{filepath.Dir(string(p))}
	if target, err := filepath.EvalSymlinks(string(p)); err == nil {
		dirs = append(dirs, filepath.Dir(target))
	}
	for _, dir := range dirs {
		for _, near := range []string{".", "../lib", "../libexec"} {
			entries, _ := os.ReadDir(filepath.Join(dir, near)) // most do not exist
			for _, e := range entries {
				if strings.HasPrefix(strings.TrimPrefix(e.Name(), "lib"), "ggml") {
					files = append(files, filepath.Join(dir, near, e.Name()))
				}
			}
		}
	}
	return files
}

// memo is the file of one answer. Trouble with it costs time, and is no error.
type memo string

func (o *Opener) memo(identity string) memo {
	if o.CacheDir == "" {
		return ""
	}
	return memo(filepath.Join(o.CacheDir, memoFolder, identity+".json"))
}

func (m memo) read() (support *backend.Support, ok bool) {
	text, err := os.ReadFile(string(m))
	ok = err == nil && json.Unmarshal(text, &support) == nil
	return support, ok
}

// fill calls probe, unless another worker on this machine has done so meanwhile.
func (m memo) fill(ctx context.Context, probe func() (*backend.Support, error)) (*backend.Support, error) {
	if m == "" || os.MkdirAll(filepath.Dir(string(m)), 0o700) != nil {
		return probe()
	}
	lock := flock.New(string(m) + ".lock")
	defer lock.Close()
	_, _ = lock.TryLockContext(ctx, 50*time.Millisecond) // without it, both probe
	if support, ok := m.read(); ok {
		return support, nil
	}
	support, err := probe()
	if err != nil {
		return nil, err
	}
	if text, err := json.Marshal(support); err == nil && (support == nil || !support.Doubtful) {
		_ = os.WriteFile(string(m), text, 0o600) // a torn file reads as none
	}
	return support, nil
}

// probeKernels is replaced in tests.
var probeKernels = backend.Probe

// probe crashes servers on purpose, so nothing that they print is logged.
func (o *Opener) probe(ctx context.Context) (*backend.Support, error) {
	o.Logger.Info("trying the kernels of a ggml device, which makes its first start take longer", "device", o.name())
	var latest *conn
	hangUp := func() {
		if latest != nil {
			latest.Close()
		}
	}
	defer hangUp()
	support, err := probeKernels(ctx, func(ctx context.Context) (_ net.Conn, err error) {
		hangUp()
		if latest, err = o.connect(ctx); err != nil {
			return nil, err
		}
		return latest, nil
	})
	if err != nil {
		return nil, fmt.Errorf("trying its kernels: %w", err)
	}
	return support, nil
}
