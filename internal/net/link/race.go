package link

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// RaceTime is the most that choosing an address takes, once one has answered.
const RaceTime = 500 * time.Millisecond

// MaxAddresses is how many addresses a worker advertises.
const MaxAddresses = 16

// Target is a worker to connect to.
type Target struct {
	// Address is believed, whichever worker answers there.
	Address string
	// Others count only if the worker that answers goes by Name.
	Name   string
	Others []string
}

// To is the worker that goes by address.
func To(address string, known protocol.Addresses) Target {
	return Target{Address: address, Name: address, Others: known[address]}
}

// Fastest connects at the address that first carries half a megabyte there and back.
// All are tried at once, so one that is dead or slow costs no time.
func (t Target) Fastest(ctx context.Context, key rpc.Key) (*rpc.Conn, error) {
	return t.race(ctx, key, protocol.MaxRaceBytes)
}

// Any connects at the address that answers first.
func (t Target) Any(ctx context.Context, key rpc.Key) (*rpc.Conn, error) { return t.race(ctx, key, 0) }

// trial is how far one address got in a race.
type trial struct {
	conn   *rpc.Conn // nil unless the right worker answered
	echoed int64
	err    error
}

func (t Target) race(ctx context.Context, key rpc.Key, size int64) (*rpc.Conn, error) {
	others := slices.DeleteFunc(slices.Clone(t.Others[:min(len(t.Others), MaxAddresses)]), func(a string) bool { return a == t.Address })
	if len(others) == 0 {
		return rpc.Dial(ctx, t.Address, key)
	}
	ctx, finish := context.WithCancel(ctx)
	defer finish()
	limit := time.AfterFunc(Timeout, finish)
	defer limit.Stop()
	answered := sync.OnceFunc(func() { limit.Reset(RaceTime) })
	trials := make([]trial, 1+len(others))
	var racers sync.WaitGroup
	for i, address := range append([]string{t.Address}, others...) {
		request := protocol.Race{Size: size}
		if i > 0 {
			request.Worker = t.Name
		}
		racers.Go(func() {
			if trials[i] = try(ctx, address, key, request, answered); trials[i].err == nil {
				finish()
			}
		})
	}
	racers.Wait()
	failure := trials[0].err
	if trials = slices.DeleteFunc(trials, func(t trial) bool { return t.conn == nil }); len(trials) == 0 {
		return nil, failure
	}
	slices.SortStableFunc(trials, func(a, b trial) int { return cmp.Compare(b.echoed, a.echoed) })
	for _, loser := range trials[1:] {
		loser.conn.Close()
	}
	return trials[0].conn, nil
}

func try(ctx context.Context, address string, key rpc.Key, request protocol.Race, answered func()) trial {
	conn, err := rpc.Dial(ctx, address, key)
	if err != nil {
		return trial{err: err}
	}
	s, release, err := protocol.Open(ctx, conn, protocol.Request{Race: &request})
	if err == nil {
		defer release()
		_, err = protocol.Await(s)
	}
	if err != nil {
		conn.Close()
		return trial{err: err}
	}
	answered()
	var sender sync.WaitGroup
	sender.Go(func() { _, _ = s.Write(make([]byte, request.Size)) }) // the echo fails too
	echoed, err := io.CopyN(io.Discard, s, request.Size)
	s.Abort()
	sender.Wait()
	return trial{conn, echoed, err}
}

// ServeRace is the half of a race that belongs to the worker which goes by name.
func ServeRace(s *rpc.Stream, r *protocol.Race, name string) error {
	switch {
	case r.Worker != "" && r.Worker != name:
		return fmt.Errorf("this address leads to the worker at %s, and not to %.60q", name, r.Worker)
	case r.Size < 0 || r.Size > protocol.MaxRaceBytes:
		return fmt.Errorf("a race may send at most %d KiB", protocol.MaxRaceBytes>>10)
	}
	_ = s.SetDeadline(time.Now().Add(Timeout)) // fails only on a stream that is over
	if err := rpc.Send(s, &protocol.Response{}); err != nil {
		return err
	}
	_, _ = io.CopyN(s, s, r.Size) // the client hangs up on every address but the fastest
	return nil
}
