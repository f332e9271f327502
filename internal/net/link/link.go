// Package link times the network between two holders of a key.
//
// After the response to an Echo request, the client sends single bytes, which
// come back. It then sends zeros until it closes its side, and gets a second
// response when they have all arrived. In a brief echo it sends a few short
// messages in their place, and gets a byte for each.
package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

const (
	// DialTimeout is how long the other end has to answer at all.
	DialTimeout = 3 * time.Second
	// Timeout bounds a whole measurement.
	Timeout = 10 * time.Second

	pings    = 9
	bulkTime = 250 * time.Millisecond
	maxBulk  = 64 << 20

	briefMessages = 12
	briefBytes    = 8 << 10
)

// Probe times a new connection at a worker's fastest address, in full or in brief.
func Probe(ctx context.Context, to Target, brief bool, key rpc.Key) protocol.Probed {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	result, err := measure(ctx, to, brief, key)
	switch {
	case err == nil:
		return result
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("the connection opened and then stalled for %s: look for heavy loss, or a wrong MTU", Timeout)
	}
	return protocol.Probed{Failure: err.Error()}
}

// Dial connects at a worker's fastest address, within DialTimeout.
func Dial(ctx context.Context, to Target, key rpc.Key) (*rpc.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	return to.Fastest(ctx, key)
}

func measure(ctx context.Context, to Target, brief bool, key rpc.Key) (result protocol.Probed, err error) {
	conn, err := Dial(ctx, to, key)
	if err != nil {
		return result, err
	}
	defer conn.Close()
	s, release, err := protocol.Open(ctx, conn, protocol.Request{Echo: &protocol.Echo{Brief: brief}})
	if err != nil {
		return result, err
	}
	defer release()
	if _, err := protocol.Await(s); err != nil {
		return result, err
	}
	short, err := roundTrips(s, pings, 1)
	if err != nil {
		return result, err
	}
	if result.RoundTrip = short[pings/2]; !brief {
		result.Bandwidth, err = bandwidth(s)
		return result, err
	}
	long, err := roundTrips(s, briefMessages, briefBytes)
	if err != nil {
		return result, err
	}
	// The quickest of each, since other work on either machine only adds to them.
	const leastDifference = 10 * time.Microsecond
	return protocol.Probed{RoundTrip: short[0], Bandwidth: briefBytes / max(long[0]-short[0], leastDifference).Seconds()}, nil
}

// roundTrips sorts the times from sending each message to its answering byte.
func roundTrips(s *rpc.Stream, count, size int) ([]time.Duration, error) {
	times, message := make([]time.Duration, count), make([]byte, size)
	for i := range times {
		start := time.Now()
		if _, err := s.Write(message); err != nil {
			return nil, err
		}
		if _, err := io.ReadFull(s, message[:1]); err != nil {
			return nil, err
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return times, nil
}

func bandwidth(s *rpc.Stream) (float64, error) {
	chunk, sent, start := make([]byte, 64<<10), 0, time.Now()
	for ; sent < maxBulk && time.Since(start) < bulkTime; sent += len(chunk) {
		if _, err := s.Write(chunk); err != nil {
			return 0, err
		}
	}
	if err := s.CloseWrite(); err != nil {
		return 0, err
	}
	_, err := protocol.Await(s)
	return float64(sent) / time.Since(start).Seconds(), err
}

// Echo is the worker's half of Probe.
func Echo(s *rpc.Stream, r *protocol.Echo) error {
	_ = s.SetDeadline(time.Now().Add(Timeout)) // fails only on a stream that is over
	if err := rpc.Send(s, &protocol.Response{}); err != nil {
		return err
	}
	if _, err := io.CopyN(s, s, pings); err != nil {
		return err
	}
	if r.Brief {
		return answerBriefly(s)
	}
	switch _, err := io.CopyN(io.Discard, s, maxBulk+1); {
	case err == nil:
		return fmt.Errorf("a probe may send at most %d MiB", maxBulk>>20)
	case !errors.Is(err, io.EOF):
		return err
	}
	return rpc.Send(s, &protocol.Response{})
}

func answerBriefly(s *rpc.Stream) error {
	message := make([]byte, briefBytes)
	for range briefMessages {
		if _, err := io.ReadFull(s, message); err != nil {
			return err
		}
		if _, err := s.Write(message[:1]); err != nil {
			return err
		}
	}
	return nil
}
