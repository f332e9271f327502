package schedule

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/spill"
)

// State is the state of an engine's program, as a *cluster.Program gives it.
type State interface {
	ReadState(ctx context.Context, ranges []graph.StateRange, data []byte) error
	WriteState(ctx context.Context, ranges []graph.StateRange, data []byte) error
	Fingerprint() ([sha256.Size]byte, error)
}

// Spill says where an engine keeps prefixes besides its cache. The zero value is nowhere.
type Spill struct {
	Store *spill.Store
	State State
}

// stateVersion must be raised with any change to how a batch's inputs follow from its tokens.
const stateVersion = 1

// spiller does the scheduler's jobs that concern the store.
type spiller struct {
	Spill
	layout cache.Layout
	// Only the loop touches these. A cache's state is saved only under the fingerprint that it
	// began with, since after a move the same tokens might have given other bits.
	cache  *cache.Cache
	origin *origin
}

// origin is the fingerprint that a cache began with.
type origin struct {
	known       chan struct{}
	fingerprint [sha256.Size]byte
}

// record is a part's bytes, or nil if the store has them.
type record struct {
	key  spill.Key
	data []byte
}

func (l *loop) useStore(s Spill) {
	if s.Store != nil && !l.network.Embeds() && !l.network.State.Bidirectional {
		l.spiller, l.scheduler.spill.enabled = &spiller{Spill: s, layout: l.network.State}, true
	}
}

// startSpillJobs hands each of the scheduler's jobs to a goroutine.
func (l *loop) startSpillJobs() {
	c, p := l.scheduler, l.spiller
	if p == nil {
		return
	}
	wasSaving := c.spill.saving()
	if p.cache != c.cache {
		o := &origin{known: make(chan struct{})}
		p.cache, p.origin = c.cache, o
		l.tasks.Go(func() {
			o.fingerprint, _ = p.State.Fingerprint() // after an error it matches none
			close(o.known)
		})
	}
	for _, job := range c.takeLookupJobs() {
		l.tasks.Go(func() {
			stored := p.lookUp(job)
			l.post(func() { c.lookedUp(job, stored) })
		})
	}
	if job := c.takeRestoreJob(); job != nil {
		l.tasks.Go(func() {
			err := p.restore(l.ctx, job)
			l.post(func() { c.restored(job, err == nil, time.Now()) })
		})
	}
	for _, job := range c.takeStoreJobs() {
		l.tasks.Go(func() {
			p.store(job)
			l.post(c.stored)
		})
	}
	if job, o := c.takeReadJob(), p.origin; job != nil {
		l.tasks.Go(func() {
			fresh := p.read(l.ctx, job, o)
			l.post(func() { c.read(job, fresh) })
		})
	}
	if wasSaving && !c.spill.saving() {
		nudge(l.news) // no job will answer, and a prompt may be waiting
	}
}

// maxCloseWait bounds how long closing waits for the last texts to be saved.
const maxCloseWait = 10 * time.Second

func (e *Engine) finishSaving() {
	for deadline := time.Now().Add(maxCloseWait); e.Stats().Saving && e.ctx.Err() == nil && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
}

// keys gives the store's key for each part of one text.
type keys struct {
	text
	fingerprint [sha256.Size]byte
	pages       [][sha256.Size]byte // a hash of all that comes before each page
}

func (p *spiller) keysOf(t text) (*keys, error) {
	fingerprint, err := p.State.Fingerprint()
	origin := fmt.Appendf(fingerprint[:], "%d %v", stateVersion, p.layout.Tensors)
	k := &keys{t, fingerprint, [][sha256.Size]byte{t.owner.Hash(origin)}}
	for end := graph.PageSize; end < len(t.tokens); end += graph.PageSize {
		k.pages = append(k.pages, hashTokens(k.pages[len(k.pages)-1], -1, end, t.tokens[end-graph.PageSize:end]))
	}
	return k, err
}

func (k *keys) of(part cache.Part) spill.Key {
	page := (part.End - 1) / graph.PageSize
	return hashTokens(k.pages[page], part.Pool, part.End, k.tokens[page*graph.PageSize:part.Depends(k.tokens)])
}

func hashTokens(before [sha256.Size]byte, pool cache.Pool, end int, tokens []int32) [sha256.Size]byte {
	message, _ := binary.Append(before[:], binary.LittleEndian, append([]int32{int32(pool), int32(end)}, tokens...)) // it fails only for other types
	return sha256.Sum256(message)
}

func (p *spiller) lookUp(job *lookupJob) int {
	k, err := p.keysOf(job.text)
	if err != nil {
		return 0
	}
	p.Store.Refresh()
	return p.layout.Stored(job.tokens, job.have, job.most, func(part cache.Part) bool { return p.Store.Has(k.of(part)) })
}

// read fetches the blocks that the store lacks, and reports whether there were any.
func (p *spiller) read(ctx context.Context, job *saveJob, o *origin) bool {
	k, err := p.keysOf(job.text)
	if <-o.known; err != nil || k.fingerprint != o.fingerprint {
		return false
	}
	p.Store.Refresh()
	var blocks []cache.Block
	var size int64
	sizes := make([]int64, len(job.pieces))
	for i, piece := range job.pieces {
		if job.records = append(job.records, record{key: k.of(piece.Part)}); !p.Store.Touch(job.records[i].key) {
			sizes[i] = p.layout.BlockBytes(piece.Pool)
			blocks, size = append(blocks, piece.Block()), size+sizes[i]
		}
	}
	data := make([]byte, size)
	if size == 0 || p.State.ReadState(ctx, p.layout.Ranges(blocks...), data) != nil || !p.unchanged(k) {
		return false
	}
	for i, size := range sizes {
		if size > 0 { // a copy, so that evicting one record frees its memory
			job.records[i].data, data = bytes.Clone(data[:size]), data[size:]
		}
	}
	return true
}

func (p *spiller) unchanged(k *keys) bool {
	fingerprint, err := p.State.Fingerprint()
	return err == nil && fingerprint == k.fingerprint
}

func (p *spiller) store(job *saveJob) {
	for i, r := range job.records {
		if r.data != nil && job.intact[i] {
			p.Store.Put(r.key, r.data)
		}
	}
}

var errNotRestored = errors.New("a record is gone, or is no longer wanted")

// restoresAtOnce keeps the link busy while records are read and decrypted.
const restoresAtOnce = 3

func (p *spiller) restore(ctx context.Context, job *restoreJob) error {
	k, err := p.keysOf(job.text)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(restoresAtOnce)
	for next := 0; next < len(job.Parts) && ctx.Err() == nil; {
		first, size := next, int64(0)
		for ; next < len(job.Parts) && size < chunkBytes/2; next++ {
			size += p.layout.BlockBytes(job.Parts[next].Pool)
		}
		parts, blocks := job.Parts[first:next], job.Blocks[first:next]
		group.Go(func() error {
			data := make([]byte, size)
			for rest := data; len(parts) > 0; parts = parts[1:] {
				n := p.layout.BlockBytes(parts[0].Pool)
				if job.abandoned.Load() || !p.Store.Get(k.of(parts[0]), rest[:n:n]) {
					return errNotRestored
				}
				rest = rest[n:]
			}
			return p.State.WriteState(ctx, p.layout.Ranges(blocks...), data)
		})
	}
	stopped := ctx.Err()
	if err := group.Wait(); err != nil {
		return err
	}
	if stopped != nil || !p.unchanged(k) {
		return errNotRestored
	}
	return nil
}
