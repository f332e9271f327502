package member

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// node is a member with the little of a worker that gossip needs.
type node struct {
	*List
	address string
	stop    func()
}

func portFor(t *testing.T, key rpc.Key) Config {
	listener, err := rpc.Listen(t.Context(), "127.0.0.1:0", key)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return Config{Listener: listener, Key: key, Advertise: listener.Addr(), Logger: slog.New(slog.DiscardHandler)}
}

func startNode(t *testing.T, key rpc.Key, seeds ...string) node {
	cfg := portFor(t, key)
	cfg.Seeds = seeds
	return serveNode(t, cfg)
}

func serveNode(t *testing.T, cfg Config) node {
	list, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	tasks.Go(func() {
		for {
			conn, err := cfg.Listener.Accept(ctx)
			if err != nil {
				return
			}
			tasks.Go(func() {
				defer conn.Close()
				s, err := conn.Accept(ctx)
				if err == nil && rpc.Receive(s, new(protocol.Request)) == nil && rpc.Send(s, new(protocol.Response)) == nil {
					list.Serve(ctx, s)
					_, _ = conn.Accept(ctx) // until the other end closes
				}
			})
		}
	})
	n := node{list, cfg.Advertise.String(), sync.OnceFunc(func() { _ = list.Close(); cancel(); tasks.Wait() })}
	t.Cleanup(n.stop)
	return n
}

func (n node) join(t *testing.T) node {
	if err := n.Join(t.Context()); err != nil {
		t.Fatal(err)
	}
	return n
}

func awaitAgreement(t *testing.T, nodes ...node) {
	t.Helper()
	var want []string
	for _, n := range nodes {
		want = append(want, n.address)
	}
	slices.Sort(want)
	for _, n := range nodes {
		for start := time.Now(); !slices.Equal(n.Members(), want); time.Sleep(10 * time.Millisecond) {
			if time.Since(start) > 40*time.Second {
				t.Fatalf("%s knows %v, want %v", n.address, n.Members(), want)
			}
		}
	}
}

func TestMembersLearnOfEachOtherThroughOneSeedAndOfWhoLeaves(t *testing.T) {
	t.Parallel()
	key := rpc.NewKey()
	first := startNode(t, key).join(t)
	second, third := startNode(t, key, first.address).join(t), startNode(t, key, first.address).join(t)
	awaitAgreement(t, first, second, third)
	first.stop()
	awaitAgreement(t, second, third)
}

func TestEveryMemberMayBeGivenTheSameSeed(t *testing.T) {
	t.Parallel()
	cfg := portFor(t, rpc.Key{})
	cfg.Seeds = []string{cfg.Advertise.String()}
	seed := serveNode(t, cfg).join(t)
	awaitAgreement(t, seed, startNode(t, rpc.Key{}, seed.address).join(t))
}

func TestASeedThatStartsLateIsJoined(t *testing.T) {
	t.Parallel()
	late := portFor(t, rpc.Key{}) // its port is open, and nothing serves it
	early := startNode(t, rpc.Key{}, late.Advertise.String()).join(t)
	awaitAgreement(t, early)
	awaitAgreement(t, early, serveNode(t, late).join(t))
}

func TestAWrongOrMissingKeyCannotJoin(t *testing.T) {
	t.Parallel()
	member := startNode(t, rpc.NewKey()).join(t)
	for _, key := range []rpc.Key{rpc.NewKey(), {}} {
		stranger := startNode(t, key, member.address)
		if err := stranger.Join(t.Context()); !errors.Is(err, rpc.ErrWrongKey) {
			t.Errorf("got %v", err)
		}
		awaitAgreement(t, stranger)
	}
	awaitAgreement(t, member)
}

func TestPacketsAreAnsweredOnlyUnderTheKey(t *testing.T) {
	t.Parallel()
	key, err := rpc.UserKey()
	if err != nil {
		t.Fatal(err)
	}
	member := startNode(t, rpc.Key{}).join(t)
	for name, sender := range map[string]struct {
		secret   []byte
		answered bool
	}{
		"the key": {key.Derive("gossip"), true}, "another key": {rpc.NewKey().Derive("gossip"), false},
		"a secret of zeros": {rpc.Key{}.Derive("gossip"), false}, "no encryption": {nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := portFor(t, rpc.Key{})
			heard := &hearing{transport: newTransport(cfg, func() protocol.Addresses { return nil })}
			c := memberlist.DefaultLANConfig()
			c.Transport, c.SecretKey, c.Logger = heard, sender.secret, slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)
			list, err := memberlist.Create(c)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = list.Shutdown() }()
			if got := heard.answers(list, member); got != sender.answered {
				t.Errorf("answered: %t", got)
			}
		})
	}
}

// hearing keeps packets from memberlist, which would drop an answer under a key
// that is not its own.
type hearing struct{ *transport }

func (*hearing) PacketCh() <-chan *memberlist.Packet { return nil }

func (h *hearing) answers(list *memberlist.Memberlist, member node) bool {
	for range 3 {
		_, _ = list.Ping(member.address, net.UDPAddrFromAddrPort(member.cfg.Advertise)) // waits half a second in vain
		select {
		case <-h.packets:
			return true
		default:
		}
	}
	return false
}

func TestAPortOnOneAddressAdvertisesThat(t *testing.T) {
	got := OwnAddress(t.Context(), netip.MustParseAddrPort("[::ffff:127.0.0.1]:7"), nil, rpc.Key{})
	if got.String() != "127.0.0.1:7" {
		t.Errorf("got %s", got)
	}
}
