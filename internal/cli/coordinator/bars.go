package coordinator

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/cli"
)

// bars shows transfers on standard error: a bar each on a terminal, and else a
// line now and then.
type bars struct {
	mu       sync.Mutex
	display  *mpb.Progress
	active   map[string]*mpb.Bar
	lastLine map[string]time.Time
	// silent is set while an answer streams, which a bar would draw over.
	silent bool
	// unfinished is the transfers in progress, for serve's page.
	unfinished map[string]api.Transfer
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func (b *bars) set(name string, done, total int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.note(api.Transfer{Name: name, Done: done, Total: total})
	if b.silent || !isTerminal(os.Stderr) {
		b.line(name, done, total)
		return
	}
	if b.display == nil {
		b.display, b.active = mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(40)), map[string]*mpb.Bar{}
	}
	if old := b.active[name]; old == nil || done < old.Current() {
		if old != nil {
			old.Abort(true) // a new plan starts the worker's count again
		}
		b.active[name] = b.display.AddBar(total,
			mpb.PrependDecorators(decor.Name(name, decor.WCSyncSpaceR)),
			mpb.AppendDecorators(decor.CountersKibiByte("% .1f / % .1f")))
	}
	b.active[name].SetCurrent(done)
}

// load shows a worker's weights on their way.
func (b *bars) load(p cluster.Progress) {
	if p.Failed {
		b.drop(p.Worker)
	} else {
		b.set(p.Worker, p.Done, p.Total)
	}
}

// drop forgets a transfer that has ended, however far it came.
func (b *bars) drop(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.unfinished, name)
}

// say prints a line above the bars.
func (b *bars) say(message string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var out io.Writer = os.Stderr
	if b.display != nil {
		out = b.display
	}
	fmt.Fprintln(out, cli.Printable(message))
}

func (b *bars) note(t api.Transfer) {
	if b.unfinished == nil {
		b.unfinished = map[string]api.Transfer{}
	}
	if b.unfinished[t.Name] = t; t.Done == t.Total {
		delete(b.unfinished, t.Name)
	}
}

func (b *bars) transfers() []api.Transfer {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.SortedFunc(maps.Values(b.unfinished), func(a, b api.Transfer) int { return strings.Compare(a.Name, b.Name) })
}

func (b *bars) line(name string, done, total int64) {
	const interval = 5 * time.Second
	if b.lastLine == nil {
		b.lastLine = map[string]time.Time{}
	}
	if done == 0 {
		b.lastLine[name] = time.Now()
	} else if done == total || time.Since(b.lastLine[name]) >= interval {
		b.lastLine[name] = time.Now()
		fmt.Fprintf(os.Stderr, "%s: %s of %s\n", name, cli.Size(done), cli.Size(total))
	}
}

// finish leaves the bars as they stand, so that other output can follow.
func (b *bars) finish() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.display == nil {
		return
	}
	for _, bar := range b.active {
		bar.Abort(false)
	}
	b.display.Wait()
	b.display = nil
}

// retire finishes the bars, and shows any later transfer as lines.
func (b *bars) retire() {
	b.finish()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.silent = true
}
