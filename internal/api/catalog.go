package api

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/llm/runner"
)

// rescanAfter keeps requests from making the server read the disk without pause.
const rescanAfter = time.Second

// catalog is every model that the server has offered: those of its Config, and then those that it
// discovered. A model keeps its index, which is also the pool's, even when it is withdrawn.
type catalog struct {
	entries atomic.Pointer[[]entry] // replaced, and never changed

	scanning sync.Mutex
	scanned  time.Time
}

type entry struct {
	Model
	header    *header
	withdrawn bool
}

func (s *server) entries() []entry { return *s.catalog.entries.Load() }

func (s *server) model(at int) entry { return s.entries()[at] }

// offered returns the indexes of the models that requests may name now.
func (s *server) offered() (indexes []int) {
	s.rescan(rescanAfter)
	for at, e := range s.entries() {
		if !e.withdrawn {
			indexes = append(indexes, at)
		}
	}
	return indexes
}

// statuses leaves out any model that the pool has and the catalog is about to have.
func (s *server) statuses() []pool.Status[*runner.Runner] {
	known := len(s.entries())
	return s.pool.Status()[:known]
}

// enter gives a model the next index in the pool, and returns entries with it.
func (s *server) enter(entries []entry, m Model) []entry {
	at, h := len(entries), new(header)
	s.pool.Add(pool.Source[*runner.Runner]{
		Name: m.ID,
		Open: func(ctx context.Context) (*runner.Runner, error) {
			defer h.forget() // the files may have changed
			return s.fetch(ctx, s.model(at).Open)
		},
		Load: func(ctx context.Context, r *runner.Runner) error { return r.Load(ctx, s.Cluster) },
	})
	return append(entries, entry{Model: m, header: h})
}

// rescan asks Discover again, unless its last answer is younger than age.
func (s *server) rescan(age time.Duration) {
	s.catalog.scanning.Lock()
	defer s.catalog.scanning.Unlock()
	if s.Discover == nil || time.Since(s.catalog.scanned) < age {
		return
	}
	before := s.entries()
	entries := slices.Clone(before)
	for at := len(s.Models); at < len(entries); at++ {
		entries[at].withdrawn = true
	}
	for _, m := range s.Discover() {
		switch at := slices.IndexFunc(entries, func(e entry) bool { return strings.EqualFold(e.ID, m.ID) }); {
		case at < 0:
			entries = s.enter(entries, m)
		case entries[at].withdrawn:
			m.ID = entries[at].ID // as the pool spells it
			entries[at].Model, entries[at].withdrawn = m, false
			if at < len(before) && before[at].withdrawn { // it is back, perhaps with other files
				entries[at].header.forget()
			}
		}
	}
	s.catalog.entries.Store(&entries)
	s.catalog.scanned = time.Now()
}
