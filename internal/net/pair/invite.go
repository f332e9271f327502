package pair

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// ErrExpired means that nobody redeemed a code in time.
var ErrExpired = errors.New("the pairing code has expired: run the command again for a new one")

// Offer says what a guest is given, and where.
type Offer struct {
	Key rpc.Key
	// Worker is where this machine's worker listens. The code is redeemed on the next
	// port, or on any if that is taken.
	Worker netip.AddrPort
	// Hosts are the addresses by which a guest may reach this machine.
	Hosts []netip.Addr
	// Others are the addresses of other machines' workers.
	Others []string
	Lasts  time.Duration
	// Commit is called before the key is sent, and can still prevent that.
	Commit func() error
}

// Invitation is a code, and the port on which it can be redeemed once.
type Invitation struct {
	Code    Code
	Expires time.Time

	offer    Offer
	listener *rpc.Listener
	spent    atomic.Bool
}

// Invite makes a code and opens its port.
func Invite(ctx context.Context, offer Offer) (*Invitation, error) {
	// By the wall clock, which unlike a timer goes on while a laptop sleeps.
	i := &Invitation{offer: offer, Expires: time.Now().Add(offer.Lasts).Round(0)}
	_, _ = rand.Read(i.Code.secret[:]) // documented never to fail
	key, err := i.Code.key()
	if err != nil {
		return nil, err
	}
	ports := []uint16{0}
	if port := offer.Worker.Port(); port != 0 {
		ports = []uint16{port + 1, 0}
	}
	for _, port := range ports {
		if i.listener, err = rpc.Listen(ctx, netip.AddrPortFrom(offer.Worker.Addr(), port).String(), key); err == nil {
			i.Code.hosts, i.Code.port = offer.Hosts[:min(len(offer.Hosts), link.MaxAddresses)], i.listener.Addr().Port()
			return i, nil
		}
	}
	return nil, fmt.Errorf("opening a port for pairing: %w", err)
}

// outcome is what came of the one guest that was given the key.
type outcome struct {
	worker string
	err    error
}

// Admit gives the key to the first guest that shows the code, and closes the port. It
// returns the address of the guest's worker, which is empty if it starts none.
func (i *Invitation) Admit(ctx context.Context) (worker string, err error) {
	defer i.listener.Close()
	var guests sync.WaitGroup
	defer guests.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	admitted := make(chan outcome, 1)
	guests.Go(func() {
		for {
			conn, err := i.listener.Accept(ctx)
			if err != nil {
				return
			}
			guests.Go(func() { i.serve(ctx, conn, admitted) })
		}
	})
	expiry := time.After(time.Until(i.Expires))
	for {
		select {
		case o := <-admitted:
			return o.worker, o.err
		case <-expiry:
			if !i.spent.Swap(true) { // else the guest's worker is starting
				return "", ErrExpired
			}
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
}

func (i *Invitation) serve(ctx context.Context, conn *rpc.Conn, admitted chan<- outcome) {
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Close)()
	// A guest dials every host of the code, and hangs up on all but one.
	s, err := conn.Accept(ctx)
	var r request
	if err != nil || rpc.Receive(s, &r) != nil {
		return
	}
	if refusal := i.spend(r); refusal != "" {
		if rpc.Send(s, &response{Refusal: refusal}) == nil {
			_, _ = conn.Accept(ctx) // until the guest has read it and hangs up
		}
		return
	}
	worker, err := i.grant(s)
	admitted <- outcome{worker, err}
}

// spend uses up the code, or says why not. A mistake that the guest can mend leaves it valid.
func (i *Invitation) spend(r request) (refusal string) {
	switch {
	case time.Now().After(i.Expires):
		return "the code has expired: " + getAnother
	case r.Protocol != protocol.Version:
		return fmt.Sprintf("it speaks protocol version %d (release %s) and this machine version %d: install the same release on both", protocol.Version, protocol.Release(), r.Protocol)
	case r.Cluster != "" && r.Cluster != fingerprint(i.offer.Key):
		return "this machine is in another cluster: leave that with `coordinator forget`, and use the same code again"
	case i.spent.Swap(true):
		return "the code has been used: " + getAnother
	}
	return ""
}

func (i *Invitation) grant(s *rpc.Stream) (worker string, err error) {
	if err := i.offer.Commit(); err != nil {
		return "", err
	}
	key, _ := i.offer.Key.MarshalText() // never fails
	var r receipt
	if err = rpc.Send(s, &response{Key: string(key), WorkerPort: i.offer.Worker.Port(), Others: i.offer.Others}); err == nil {
		err = rpc.Receive(s, &r)
	}
	if err != nil {
		return "", fmt.Errorf("the machine at %s used the code, but did not finish: see the error there", hostOf(s.Conn()))
	}
	return r.Worker, nil
}
