// Package worker is the daemon that holds weights and state, and computes its
// parts of coordinators' plans. It knows nothing of models, and trusts no graph.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/net/member"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/store"
	"github.com/weft/weft/rpc"
)

// Config describes a worker.
type Config struct {
	Name      string // the host's if empty
	Listen    string
	Advertise string // chosen from Listen and Join if empty
	Join      []string
	Known     []string // where members once were; see [member.Config]
	Key       rpc.Key

	Devices []Opener
	// Memory limits what clients hold on each device, or on all that share one memory. 0 is most of the device's.
	Memory int64
	// Sharers is the number of workers on this machine, which divide that default.
	Sharers int

	Cache     *store.Store // may be nil
	CacheDir  string       // where measured speeds are remembered; may be empty
	ModelsDir string
	// Private marks a worker that one coordinator on this machine has started. It
	// does not gossip, and it reads weights from the coordinator's own paths.
	Private bool

	// Restart, if set, is called once when only a new process can use a lost device
	// again. It should start one with its argument as Restarts, and must not wait for Close.
	Restart  func(Restarts)
	Restarts Restarts

	// LeaseTimeout is how long a client may be silent. 0 is DefaultLeaseTimeout.
	LeaseTimeout time.Duration
	Logger       *slog.Logger
}

// Worker is a running daemon.
type Worker struct {
	cfg      Config
	log      *slog.Logger
	instance protocol.Token
	address  netip.AddrPort
	listener *rpc.Listener
	members  *member.List // nil if private
	devices  []*device
	unified  *unifiedMemory // nil if only the CPU uses the host's memory
	disk     diskSpeed
	counters counters
	loans    loans

	ctx           context.Context
	stop          context.CancelFunc
	tasks         sync.WaitGroup
	draining      atomic.Bool
	restartPutOff atomic.Bool
	close         func() error

	mu     sync.Mutex
	leases map[protocol.Token]*lease
	plans  map[protocol.Token]*plan
	turns  map[protocol.GraphKey]*loadTurn
}

var validName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.:-]{0,62}$`)

// Start opens the devices and the port, and joins the cluster. The context
// bounds only that.
func Start(ctx context.Context, cfg Config) (_ *Worker, err error) {
	if cfg.Name == "" {
		host, _ := os.Hostname() // an empty name is refused below
		cfg.Name, _, _ = strings.Cut(host, ".")
	}
	if !validName.MatchString(cfg.Name) {
		return nil, fmt.Errorf("the worker's name %q must be up to 63 letters, digits and _.:-, starting with a letter or digit: set it with --name", cfg.Name)
	}
	cfg.LeaseTimeout = cmp.Or(cfg.LeaseTimeout, DefaultLeaseTimeout)
	w := &Worker{
		cfg: cfg, log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)), instance: protocol.NewToken(),
		leases: map[protocol.Token]*lease{}, plans: map[protocol.Token]*plan{}, turns: map[protocol.GraphKey]*loadTurn{},
	}
	w.ctx, w.stop = context.WithCancel(context.Background())
	w.close = sync.OnceValue(w.shutDown)
	defer func() {
		if err != nil {
			_ = w.Close() // the first error is the one to tell
		}
	}()
	if w.listener, err = rpc.Listen(ctx, cfg.Listen, cfg.Key); err != nil {
		return nil, err
	}
	if err := w.openDevices(ctx); err != nil {
		return nil, err
	}
	if err := w.startGossip(ctx); err != nil {
		return nil, err
	}
	w.tasks.Go(w.acceptConnections)
	if w.members != nil {
		err = w.members.Join(ctx)
	}
	return w, err
}

func (w *Worker) startGossip(ctx context.Context) (err error) {
	w.address = member.OwnAddress(ctx, w.listener.Addr(), slices.Concat(w.cfg.Join, w.cfg.Known), w.cfg.Key)
	if w.cfg.Advertise != "" {
		found, err := rpc.Resolve(ctx, w.cfg.Advertise, w.cfg.Key)
		if err != nil {
			return fmt.Errorf("--advertise: %w", err)
		}
		w.address = found[0]
	}
	if !w.cfg.Private {
		w.members, err = member.New(member.Config{Listener: w.listener, Key: w.cfg.Key, Advertise: w.address, Seeds: w.cfg.Join, Known: w.cfg.Known, Logger: w.log, AllNetworks: w.cfg.Advertise == ""})
	}
	return err
}

// Name is what coordinators call the worker.
func (w *Worker) Name() string { return w.cfg.Name }

// Address is where others reach the worker.
func (w *Worker) Address() netip.AddrPort { return w.address }

// Members is the worker's gossip, or nil if it is private.
func (w *Worker) Members() *member.List { return w.members }

// Drain asks every coordinator to move its work elsewhere, and returns when
// they have or when ctx ends. Runs go on meanwhile.
func (w *Worker) Drain(ctx context.Context) {
	w.draining.Store(true)
	idle := errors.New("idle")
	_ = protocol.Every(ctx, protocol.BeatInterval/4, func() error {
		if s := w.Stats(); s.Plans == 0 && s.Buffers == 0 {
			return idle
		}
		return nil
	})
}

// Close drops every client and frees everything. It may be called again.
func (w *Worker) Close() error { return w.close() }

func (w *Worker) shutDown() error {
	var errs []error
	if w.members != nil {
		errs = append(errs, w.members.Close())
	}
	w.stop()
	w.tasks.Wait()
	if w.listener != nil {
		errs = append(errs, w.listener.Close())
	}
	for _, d := range w.devices {
		errs = append(errs, d.close())
	}
	return errors.Join(errs...)
}
