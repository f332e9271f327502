package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"math/big"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/sync/errgroup"
)

// bareCommand, as the first argument, makes this program one end of a transfer
// that uses nothing of weft's.
const bareCommand = "bare-quic"

const bareChunk = 1 << 20

// bareRate returns the bytes a second that one process sends another.
func bareRate(ctx context.Context, cores []int, size int64) (rate float64, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	address, err := freeAddress(ctx)
	if err != nil {
		return 0, err
	}
	connections := min(max(len(cores), 4), 12) // as a coordinator opens to a worker
	args := []string{address, strconv.Itoa(connections), strconv.FormatInt(size, 10)}
	var running servers
	defer running.stop(&err)
	if err := running.start(pinned(ctx, cores, self, append([]string{bareCommand, "receive"}, args...)...)); err != nil {
		return 0, err
	}
	out, err := output(pinned(ctx, cores, self, append([]string{bareCommand, "send"}, args...)...))
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(string(out), 64)
}

func bareEnd(ctx context.Context, args []string) error {
	var role, address string
	var connections int
	var size int64
	if _, err := fmt.Sscan(strings.Join(args, " "), &role, &address, &connections, &size); err != nil {
		return err
	}
	config := &quic.Config{
		InitialStreamReceiveWindow: 16 << 20, MaxStreamReceiveWindow: 64 << 20,
		InitialConnectionReceiveWindow: 16 << 20, MaxConnectionReceiveWindow: 64 << 20,
	}
	if role == "receive" {
		return bareReceive(ctx, address, config, connections)
	}
	return bareSend(ctx, address, config, connections, size/bareChunk/int64(connections)+1)
}

// bareSend prints its rate, from after the handshakes until all has been read.
func bareSend(ctx context.Context, address string, config *quic.Config, connections int, chunksEach int64) error {
	streams := make([]*quic.Stream, connections)
	for i := range streams {
		conn, err := quic.DialAddr(ctx, address, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{bareCommand}}, config)
		if err != nil {
			return err
		}
		if streams[i], err = conn.OpenStream(); err != nil {
			return err
		}
	}
	chunk, began := make([]byte, bareChunk), time.Now()
	var group errgroup.Group
	for _, s := range streams {
		group.Go(func() error {
			for range chunksEach {
				if _, err := s.Write(chunk); err != nil {
					return err
				}
			}
			if err := s.Close(); err != nil {
				return err
			}
			_, err := io.ReadAll(s)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	_, err := fmt.Print(float64(int64(connections)*chunksEach*bareChunk) / time.Since(began).Seconds())
	return err
}

// bareReceive ends each stream once it has read it, and then waits to be stopped.
func bareReceive(ctx context.Context, address string, config *quic.Config, connections int) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return err
	}
	identity := []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}
	listener, err := quic.ListenAddr(address, &tls.Config{Certificates: identity, NextProtos: []string{bareCommand}}, config)
	if err != nil {
		return err
	}
	defer listener.Close()
	var group errgroup.Group
	for range connections {
		group.Go(func() error { return discardStream(ctx, listener) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func discardStream(ctx context.Context, listener *quic.Listener) error {
	conn, err := listener.Accept(ctx)
	if err != nil {
		return err
	}
	s, err := conn.AcceptStream(ctx)
	if err != nil {
		return err
	}
	// The wrapper hides io.Discard's ReadFrom, which reads in small pieces.
	if _, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, s, make([]byte, 256<<10)); err != nil {
		return err
	}
	return s.Close()
}
