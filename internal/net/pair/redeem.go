package pair

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

const (
	getAnother = "get a new one with `coordinator invite` on a machine of the cluster"
	// answerTimeout is how long an inviter that is connected may take to answer.
	answerTimeout = 20 * time.Second
)

// Admission is what a code was redeemed for. The inviter waits for [Admission.Confirm].
type Admission struct {
	Key rpc.Key
	// Addresses are those of the cluster's workers, the inviter's first.
	Addresses []string

	stream *rpc.Stream
}

// Redeem exchanges a code for its cluster's key. If current is not zero, the code is
// spent only if it is for that same cluster.
func Redeem(ctx context.Context, code Code, current rpc.Key) (_ *Admission, err error) {
	conn, err := dial(ctx, code)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			conn.Close()
			err = fmt.Errorf("cannot pair with %s: %w", hostOf(conn), err)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, conn.Close)()
	a, r := new(Admission), response{}
	if a.stream, err = conn.Open(ctx); err == nil {
		if err = rpc.Send(a.stream, &request{Protocol: protocol.Version, Cluster: fingerprint(current)}); err == nil {
			err = rpc.Receive(a.stream, &r)
		}
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("it hung up (%w): %s", err, getAnother)
	case r.Refusal != "":
		return nil, errors.New(r.Refusal)
	case r.WorkerPort != 0:
		a.Addresses = []string{netip.AddrPortFrom(hostOf(conn), r.WorkerPort).String()}
	}
	a.Addresses = append(a.Addresses, r.Others...)
	if err := a.Key.UnmarshalText([]byte(r.Key)); err != nil {
		return nil, err
	}
	return a, nil
}

// Confirm tells the inviter that the key is saved, and the address of this machine's
// worker, which is empty if it starts none. An inviter that has gone is no failure.
func (a *Admission) Confirm(worker string) {
	defer a.Close()
	_ = a.stream.SetDeadline(time.Now().Add(answerTimeout))
	if rpc.Send(a.stream, &receipt{Worker: worker}) == nil {
		_, _ = a.stream.Read(make([]byte, 1)) // until the inviter has read it and hangs up
	}
}

// Close hangs up. Before Confirm, the inviter takes that for a failure.
func (a *Admission) Close() { a.stream.Conn().Close() }

// dial connects to whichever host of a code first proves that it made the code.
func dial(ctx context.Context, code Code) (*rpc.Conn, error) {
	key, err := code.key()
	if err != nil {
		return nil, err
	}
	racing, finish := context.WithCancel(ctx)
	defer finish()
	addresses := code.addresses()
	winner, errs := make(chan *rpc.Conn, 1), make([]error, len(addresses))
	var dials sync.WaitGroup
	for i, address := range addresses {
		dials.Go(func() {
			var conn *rpc.Conn
			if conn, errs[i] = rpc.Dial(racing, address, key); errs[i] != nil {
				return
			}
			select {
			case winner <- conn:
				finish()
			default:
				conn.Close()
			}
		})
	}
	dials.Wait()
	where := strings.Join(addresses, " or ")
	switch err := errors.Join(errs...); {
	case len(winner) > 0:
		return <-winner, nil
	case errors.Is(err, rpc.ErrWrongKey):
		return nil, fmt.Errorf("the code is not the one that %s waits for: copy the newest line from there again", where)
	case errors.Is(err, rpc.ErrNoAnswer):
		return nil, fmt.Errorf("nothing answers at %s: if the other machine is still waiting, open that UDP port in its firewall; "+
			"if not, the code has been used or has expired: %s", where, getAnother)
	default:
		return nil, fmt.Errorf("cannot reach %s (%w): put both machines on one network", where, errs[0])
	}
}

func hostOf(conn *rpc.Conn) netip.Addr {
	address, _ := netip.ParseAddrPort(conn.RemoteAddr().String()) // it is a UDP address
	return address.Addr().Unmap()
}
