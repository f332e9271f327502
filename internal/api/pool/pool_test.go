package pool

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/llm/user"
	"github.com/weft/weft/split"
)

const loadTime = time.Second

// world is a cluster with room for 10 bytes, on a fake clock. Its models are a, b, c and d.
type world struct {
	*testing.T
	*Pool[*fake]
	mu       sync.Mutex
	free     int64
	opened   int
	download [4]time.Duration
	broken   error
	down     error // known without a check
}

const a, b, c, d = 0, 1, 2, 3

type fake struct {
	*world
	size   int64
	loaded bool
}

func (f *fake) Bytes() int64 { return f.size }

func (f *fake) Check(context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.broken
}

func (*fake) ExtraSlots() int { return 0 }

func (f *fake) Err() error { return f.down }

func (f *fake) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.opened--; f.loaded {
		f.free += f.size
	}
}

func load(_ context.Context, f *fake) error {
	time.Sleep(loadTime)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.broken != nil {
		return f.broken
	}
	if f.size > f.free {
		return &split.FitError{Need: f.size, Devices: []split.Device{{Info: devices.Info{FreeMemory: f.free}}}}
	}
	f.free, f.loaded = f.free-f.size, true
	return nil
}

func inWorld(t *testing.T, idle time.Duration, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, free: 10}
		var sources []Source[*fake]
		for i, size := range []int64{4, 4, 5, 11} {
			open := func(context.Context) (*fake, error) {
				time.Sleep(w.download[i])
				w.mu.Lock()
				defer w.mu.Unlock()
				w.opened++
				return &fake{world: w, size: size}, nil
			}
			sources = append(sources, Source[*fake]{Name: "abcd"[i : i+1], Open: open, Load: load})
		}
		w.Pool = New[*fake](Options{Idle: idle, MaxUsers: 3, Logger: slog.New(slog.DiscardHandler)})
		for _, s := range sources {
			w.Add(s)
		}
		test(w)
		if w.Close(); w.free != 10 || w.opened != 0 {
			t.Errorf("%d bytes are free at the end, and %d models open", w.free, w.opened)
		}
	})
}

func (w *world) hold(model int) *Lease[*fake] {
	w.Helper()
	l, err := w.Acquire(w.Context(), model)
	if err != nil {
		w.Fatal(err)
	}
	return l
}

func (w *world) use(model int) {
	w.hold(model).Release()
	time.Sleep(time.Millisecond)
}

func (w *world) breakWith(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.broken = err
}

// want lists the models that are not unloaded.
func (w *world) want(states string) {
	w.Helper()
	synctest.Wait()
	var got []string
	for _, s := range w.Status() {
		if s.State != Unloaded {
			got = append(got, s.Name+" "+string(s.State))
		}
	}
	if strings.Join(got, ", ") != states {
		w.Errorf("got %q, want %q", got, states)
	}
}

func TestOneUsersWaitingRequestsLeaveAPlaceForAnother(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		var clients sync.WaitGroup
		for range 3 {
			clients.Go(func() { w.use(a) })
		}
		w.want("a loading")
		bob := user.With(w.Context(), user.ID{Name: "bob"})
		impatient, cancel := context.WithTimeout(bob, loadTime/2)
		defer cancel()
		if _, err := w.Acquire(impatient, a); !errors.Is(err, context.DeadlineExceeded) {
			w.Errorf("his first request got %v", err)
		}
		l, err := w.Acquire(bob, a)
		if err != nil {
			w.Fatal(err)
		}
		l.Release()
		l.Release()
		if clients.Wait(); w.entries[a].places.Total() != 0 {
			w.Errorf("%d places are still taken", w.entries[a].places.Total())
		}
	})
}

func TestRequestsShareOneLoadUpToTheLimit(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		var users sync.WaitGroup
		for range 3 {
			users.Go(func() { w.use(a) })
		}
		w.want("a loading")
		if _, err := w.Acquire(w.Context(), a); !errors.Is(err, ErrFull) {
			w.Errorf("a fourth user got %v", err)
		}
		if users.Wait(); w.Status()[a].Loads != 1 {
			w.Errorf("got %+v", w.Status()[a])
		}
	})
}

func TestALoadOutlivesTheRequestThatBeganIt(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		ctx, cancel := context.WithTimeout(w.Context(), loadTime/2)
		defer cancel()
		if _, err := w.Acquire(ctx, a); !errors.Is(err, context.DeadlineExceeded) {
			w.Errorf("got %v", err)
		}
		time.Sleep(loadTime)
		w.want("a ready")
	})
}

func TestIdleTimeCountsFromTheLastUse(t *testing.T) {
	inWorld(t, time.Minute, func(w *world) {
		l := w.hold(a)
		time.Sleep(time.Hour)
		l.Release()
		l.Release()
		time.Sleep(50 * time.Second)
		w.use(a)
		time.Sleep(50 * time.Second)
		w.want("a ready")
		time.Sleep(10 * time.Second)
		w.want("")
	})
}

func TestTheLeastRecentlyUsedIdleModelMakesRoom(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		for _, model := range []int{a, b, a, c} {
			w.use(model)
		}
		w.want("a ready, c ready")
		busy := w.hold(a) // and the less recently used
		w.use(b)
		w.want("a ready, b ready")
		busy.Release()
	})
}

func TestABusyModelFinishesItsRequestsAndTakesNoMore(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		first, second := w.hold(a), w.hold(b)
		var users sync.WaitGroup
		users.Go(func() { w.use(c) })
		time.Sleep(time.Minute)
		users.Go(func() { w.use(a) })
		w.want("a unloading, b ready, c loading")
		first.Release()
		users.Wait()
		w.want("a ready, b ready")
		if got := w.Status()[c].Loads; got != 1 {
			w.Errorf("c was loaded %d times", got)
		}
		second.Release()
	})
}

func TestAModelThatCanNeverFitUnloadsNothing(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		w.use(a)
		if _, err := w.Acquire(w.Context(), d); !errors.Is(err, devices.ErrOutOfMemory) {
			w.Errorf("got %v", err)
		}
		w.want("a ready")
	})
}

func TestOnlyAModelThatFailsItsCheckIsUnloadedAndALoadIsRetried(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		l := w.hold(a)
		l.Suspect()
		w.want("a ready")
		fault := errors.New("a fault")
		w.breakWith(fault)
		l.Suspect()
		w.want("a unloading")
		l.Release()
		if _, err := w.Acquire(w.Context(), a); !errors.Is(err, fault) || !errors.Is(w.Status()[a].Failure, fault) {
			w.Errorf("got %v", err)
		}
		w.breakWith(nil)
		w.use(a)
		w.want("a ready")
	})
}

func TestAModelThatIsDownGivesNoFurtherLease(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		l := w.hold(a)
		w.down = errors.New("its file has changed")
		l.Suspect()
		l.Release()
		w.use(a)
		if loads := w.Status()[a].Loads; loads != 2 {
			w.Errorf("it was loaded %d times, want 2", loads)
		}
	})
}

func TestLoadsShareOneWaitForWorkers(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		w.broken = cluster.ErrNoWorkers
		start := time.Now()
		var requests sync.WaitGroup
		for _, model := range []int{a, a, b, c} {
			requests.Go(func() {
				if _, err := w.Acquire(w.Context(), model); !errors.Is(err, cluster.ErrNoWorkers) || time.Since(start) != loadTime {
					w.Errorf("model %d gave %v after %v", model, err, time.Since(start))
				}
			})
		}
		requests.Wait()
		w.broken = nil
		w.use(c)
	})
}

func TestADownloadHoldsUpNoOtherLoadAndOutlastsAnOutage(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		w.download[a] = time.Hour
		var slow sync.WaitGroup
		slow.Go(func() { w.use(a) })
		synctest.Wait()
		w.breakWith(cluster.ErrNoWorkers)
		if _, err := w.Acquire(w.Context(), b); !errors.Is(err, cluster.ErrNoWorkers) {
			w.Errorf("got %v", err)
		}
		w.breakWith(nil)
		w.use(b)
		w.want("a loading, b ready")
		slow.Wait()
		w.want("a ready, b ready")
	})
}
