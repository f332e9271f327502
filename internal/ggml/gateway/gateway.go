// Package gateway serves ggml's RPC protocol, and shows each device of a cluster's
// workers as one of ggml's. docs/reference/ggml.md is its manual.
//
// A client's addresses are only numbers: each is looked up among the buffers of
// its connection. Its graphs are translated into weft's, which the builder here
// and then the worker validate like any other.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/ggml/wire"
)

// What the gateway takes on. docs/reference/ggml.md states each.
const (
	maxClients = 16
	// maxConnections counts those that wait for a place too.
	maxConnections = 2 * maxClients
	// defaultIdleAfter is how long a client must be silent before it may lose its place.
	defaultIdleAfter = 5 * time.Minute
	maxBuffers       = 4096 // of one client
	// maxPrograms is how many prepared graphs a client keeps on each device.
	maxPrograms = 4
	// maxHeld is how many bytes of a client's buffers may wait in the gateway.
	maxHeld = 512 << 20
	// maxInputs and maxOutputs bound the bytes that travel with one run.
	maxInputs  = 1 << 30
	maxOutputs = 256 << 20
	// maxConstants bounds the tables that translating one graph makes.
	maxConstants = 64 << 20
	// defaultPartSize is how many scores, or rows of a batch of tables, a lowering takes at a time.
	defaultPartSize = exactInFloat
	// chunkSize is the most of a tensor that is read or cached as one segment.
	chunkSize       = 64 << 20
	greetingTimeout = 10 * time.Second
)

// Gateway serves a cluster to ggml's clients.
type Gateway struct {
	Cluster *cluster.Cluster
	// Version is the one that it announces. A client cannot ask for another.
	Version *wire.Version
	Logger  *slog.Logger

	// 0 is the default of each.
	idleAfter time.Duration
	partSize  int64
}

// Serve takes clients until ctx ends or the listener fails. It closes the
// listener, and returns once all that the clients held has been freed.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	serving, stop := context.WithCancel(ctx)
	defer stop()
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	places, connections := newPlaces(cmp.Or(g.idleAfter, defaultIdleAfter)), make(chan struct{}, maxConnections)
	for {
		conn, err := listener.Accept()
		if ctx.Err() != nil && err != nil {
			return nil // the listener was closed on purpose
		} else if err != nil {
			return err
		}
		select {
		case connections <- struct{}{}:
			clients.Go(func() {
				defer func() { <-connections }()
				g.serveClient(serving, conn, places)
			})
		default:
			g.Logger.Warn("refused a client: "+errFull.Error(), "client", conn.RemoteAddr(), "limit", maxClients)
			conn.Close()
		}
	}
}

func (g *Gateway) serveClient(ctx context.Context, accepted net.Conn, places *places) {
	conn := &guest{Conn: accepted, left: make(chan struct{})}
	defer places.leave(conn)
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	log := g.Logger.With("client", conn.RemoteAddr())
	defer func() {
		// The other clients cannot recover from losing the gateway.
		if fault := recover(); fault != nil {
			log.Error("ended a connection after a fault in weft: please report it", "fault", fault, "stack", string(debug.Stack()))
		}
	}()
	switch err := g.converse(ctx, conn, places, log); {
	case conn.evicted.Load():
		log.Warn("ended an idle connection, since a new client needed its place", "limit", maxClients)
	case ctx.Err() != nil || err == io.EOF: //nolint:errorlint // wrapped, it is a request cut short
		log.Debug("a client left")
	case errors.Is(err, errFull):
		log.Warn("refused a client: "+errFull.Error(), "limit", maxClients)
	case errors.Is(err, errOtherVersion):
		log.Warn("a client hung up on hearing the gateway's version, so it speaks another: "+versionAdvice,
			"gateway", g.Version.String(), "supported", wire.Supported())
	case errors.Is(err, wire.ErrNumbering):
		log.Error("ended a connection, since its graph does not fit the gateway's version: "+versionAdvice,
			"error", err, "gateway", g.Version.String(), "supported", wire.Supported())
	case errors.Is(err, devices.ErrUnsupported):
		log.Error("ended a connection, since weft cannot compute its graph", "error", err, "gateway", g.Version.String())
	default:
		log.Error("ended a connection", "error", err)
	}
}

const versionAdvice = "use a client built on a supported release of ggml, and give its version to --protocol"

var errOtherVersion = errors.New("the client left after the greeting")

func (g *Gateway) converse(ctx context.Context, conn *guest, places *places, log *slog.Logger) error {
	seated := places.take(ctx, conn)
	if !seated && places.idlest() == nil {
		return errFull
	}
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout)) // fails only on a closed connection
	client, err := wire.Accept(conn, g.Version)
	if err != nil {
		return err
	}
	if seated { // else it keeps the deadline, since no newcomer could end it
		_ = conn.SetDeadline(time.Time{})
	}
	command, err := client.Next()
	_ = conn.SetDeadline(time.Time{})
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return errOtherVersion
	} else if err != nil {
		return err
	}
	// Only now, so that neither a port scan nor a client of another version ends anyone's connection.
	if !seated {
		if err := places.seize(ctx, conn); err != nil {
			return err
		}
	}
	remotes, err := g.Cluster.Remotes(ctx)
	if err != nil {
		return err
	}
	s := newSession(ctx, client, g.Version, remotes, log)
	s.partSize = cmp.Or(g.partSize, defaultPartSize)
	defer s.close()
	for err == nil {
		if err = s.serve(command); err == nil {
			conn.holdsBuffers.Store(len(s.buffers) > 0)
			command, err = client.Next()
		}
	}
	return err
}
