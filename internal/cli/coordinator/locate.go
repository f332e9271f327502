package coordinator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/net/member"
	"github.com/weft/weft/internal/net/saved"
	"github.com/weft/weft/internal/worker/local"
	"github.com/weft/weft/rpc"
)

const (
	// searchTime is how long workers that should be there have to answer.
	searchTime = 4 * time.Second
	// briefSearchTime is for when this machine has a worker, and no other is known.
	briefSearchTime = time.Second
)

// site is a cluster as this machine knows it, and the workers of it that were found.
type site struct {
	saved.Cluster // its addresses are other machines'
	membership    cli.Membership
	// own is the settings of this machine's worker, and listen its address.
	own    *cli.Worker
	listen netip.AddrPort

	// workers is where to join.
	workers []string
	// failure is why no worker was found on another machine, or nil if one was.
	failure error
	// started is the worker that the command runs on this machine, if any.
	started local.Group
}

// openSite reads what is known. For an invitation it makes a key if there is none,
// which is saved only once a machine comes for it.
func openSite(ctx context.Context, m cli.Membership, invites bool) (t *site, err error) {
	t = &site{membership: m, workers: m.Join}
	read := m.Known
	if invites {
		read = m.KnownIfAny
	}
	if t.Cluster, err = read(); err != nil {
		return nil, err
	}
	switch joins := len(m.Join) > 0; {
	case joins && !invites:
		return t, nil
	case !t.Key.IsZero():
	case joins:
		return nil, errors.New("the workers of --join have no cluster key to hand on: pass their --key-file, or leave out --join to make a new cluster")
	case invites:
		t.Key = rpc.NewKey()
	default:
		return nil, errors.New("no cluster is known, and --no-worker leaves out this machine: pair it with `coordinator pair CODE`, or name a worker with --join")
	}
	if t.own, err = m.OwnWorker(); err != nil {
		return nil, err
	}
	listen, err := rpc.Resolve(ctx, t.own.ListenAddress(t.Key), t.Key)
	if err != nil {
		return nil, fmt.Errorf("the worker's listen address: %w", err)
	}
	t.listen = listen[0]
	t.Addresses = t.withoutOwn(t.Addresses)
	return t, nil
}

// locate finds the workers of a command that starts no private ones. It fails only for
// a fault on this machine: see [site.check].
func locate(ctx context.Context, s cli.Cluster, log *slog.Logger) (*site, error) {
	t, err := openSite(ctx, s.Membership, s.Invite)
	if err == nil && len(s.Join) == 0 {
		err = t.gather(ctx, s, log)
	}
	if err != nil {
		return nil, err
	}
	if s.Invite {
		if err := t.addMachine(ctx, s.Inviting); err != nil {
			t.close()
			return nil, err
		}
	}
	return t, nil
}

// gather looks for the cluster, and adds this machine to it if no worker runs here.
func (t *site) gather(ctx context.Context, s cli.Cluster, log *slog.Logger) error {
	patience := max(searchTime, s.WorkerTimeout)
	// Those who manage a key themselves also start their workers themselves.
	starts := !s.NoWorker && (s.KeyFile == "" || s.Invite)
	var others []string
	if isTaken(t.listen) {
		found, err := find(ctx, member.Search{Key: t.Key, Addresses: []string{t.ownAddress()}}, patience)
		switch {
		case err == nil:
			t.workers = []string{found.Address}
			others = slices.DeleteFunc(found.Members, func(m string) bool { return m == found.Name })
		case starts && s.Invite:
			return fmt.Errorf("UDP port %d is taken, and not by a worker of this cluster: stop the worker or program that has it", t.listen.Port())
		case starts:
			log.Warn("going on without this machine: its port is taken, and not by a worker of this cluster", "port", t.listen.Port())
		}
		starts = false
	}
	if len(t.Addresses) == 0 && (starts || len(t.workers) > 0) {
		patience = briefSearchTime
	}
	if len(others) == 0 {
		others = t.search(ctx, patience)
	}
	t.membership.Remember(t.Key, others)
	// A cluster that is out of reach must not turn into this machine alone.
	if starts && (s.Invite || len(t.missing()) == 0) && !slices.ContainsFunc(others, isOnThisMachine) {
		return t.startWorker(ctx, s, others, log)
	}
	return ctx.Err()
}

// search looks for a worker besides this machine's, and returns the members that it knows.
func (t *site) search(ctx context.Context, patience time.Duration) []string {
	search := member.Search{Key: t.Key, Addresses: t.Addresses, MDNS: t.membership.MDNS && !t.listen.Addr().IsLoopback(), Skip: t.isOwn}
	found, err := find(ctx, search, patience)
	if t.failure = err; err != nil {
		return nil
	}
	t.workers = append(t.workers, found.Address)
	return t.withoutOwn(append([]string{found.Address}, found.Members...))
}

func find(ctx context.Context, search member.Search, patience time.Duration) (member.Found, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return search.Find(ctx)
}

func (t *site) startWorker(ctx context.Context, s cli.Cluster, others []string, log *slog.Logger) (err error) {
	spec := localSpec(s, t.Key, log.Enabled(ctx, slog.LevelInfo))
	spec.Name, spec.Member = t.own.Name, &local.Member{
		Listen: t.listen.String(), Advertise: t.own.Advertise, ModelsDir: t.own.ModelsDir,
		Known: others, MDNS: s.MDNS, CacheSize: (*int64)(t.own.CacheSize),
	}
	if t.started, err = local.StartMember(ctx, spec); err != nil {
		return err
	}
	address, err := netip.ParseAddrPort(t.started.Addresses()[0])
	if t.listen.Port() == 0 {
		t.listen = netip.AddrPortFrom(t.listen.Addr(), address.Port())
	}
	t.workers = append(t.workers, t.ownAddress())
	return err
}

// missing lists the other machines' workers, if none of them was found.
func (t *site) missing() []string {
	if t.failure == nil {
		return nil
	}
	return t.Addresses
}

// check fails if no worker was found, and warns if only this machine's was.
func (t *site) check(log *slog.Logger) error {
	missing := strings.Join(t.missing(), ", ")
	switch {
	case len(t.workers) > 0 && missing != "":
		log.Warn("only this machine's worker answers, and not the rest of the cluster", "addresses", missing, "reason", t.failure)
		return nil
	case len(t.workers) > 0:
		return nil
	case missing == "":
		return fmt.Errorf("found no worker of the cluster: %w; name one with --join, or use this machine alone with --local 1", t.failure)
	}
	return fmt.Errorf("cannot reach the cluster, whose workers were at %s: %w; to use this machine alone pass --local 1, or leave the cluster with `coordinator forget`", missing, t.failure)
}

func (t *site) close() { t.started.Stop() }

// ownAddress is where this machine reaches its own worker.
func (t *site) ownAddress() string {
	if t.listen.Addr().IsUnspecified() {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), t.listen.Port()).String()
	}
	return t.listen.String()
}

// isOwn reports whether an address leads to the port of this machine's worker.
func (t *site) isOwn(text string) bool {
	address, err := netip.ParseAddrPort(text)
	return text == t.ownAddress() || err == nil && address.Port() == t.listen.Port() && isOnThisMachine(text)
}

func (t *site) withoutOwn(addresses []string) []string {
	return slices.DeleteFunc(slices.Clone(addresses), t.isOwn)
}

func isOnThisMachine(text string) bool {
	address, err := netip.ParseAddrPort(text)
	return err == nil && member.IsOwnHost(address.Addr())
}

// isTaken tells at once whether a worker may be running, where dialling a free port
// would have to time out.
func isTaken(address netip.AddrPort) bool {
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err == nil {
		_ = socket.Close()
	}
	return err != nil
}

// localSpec describes the workers that a command starts.
func localSpec(s cli.Cluster, key rpc.Key, notices bool) local.Spec {
	return local.Spec{Key: key, Threads: s.Threads, Memory: int64(s.Memory), Devices: s.Devices, GGMLServer: s.GGMLServer, CacheDir: s.Dir(), Notices: notices}
}
