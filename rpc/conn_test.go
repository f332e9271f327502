package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
)

func listen(t *testing.T, key Key) *Listener {
	l := must(Listen(t.Context(), "127.0.0.1:0", key))
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func pair(t *testing.T, l *Listener, key Key) (client, server *Conn) {
	client = must(Dial(t.Context(), l.Addr().String(), key))
	t.Cleanup(client.Close)
	return client, must(l.Accept(t.Context()))
}

func TestHoldersOfOneKeyTalkBothWays(t *testing.T) {
	becomeNewUser(t)
	for _, key := range []Key{NewKey(), {}} {
		client, server := pair(t, listen(t, key), key)
		asking := must(client.Open(t.Context()))
		must(asking.Write([]byte("ping")))
		_ = asking.CloseWrite()
		answering := must(server.Accept(t.Context()))
		must(answering.Write(append(must(io.ReadAll(answering)), " pong"...)))
		_ = answering.Close()
		if got := string(must(io.ReadAll(asking))); got != "ping pong" {
			t.Errorf("got %q", got)
		}
	}
}

func TestAClientRefusesAServerWithAnotherKey(t *testing.T) {
	becomeNewUser(t)
	for name, keys := range map[string][2]Key{"two keys": {NewKey(), NewKey()}, "keyless server": {{}, NewKey()}, "keyless client": {NewKey(), {}}} {
		if _, err := Dial(t.Context(), listen(t, keys[0]).Addr().String(), keys[1]); !errors.Is(err, ErrWrongKey) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAServerRefusesAClientThatSkipsItsOwnCheck(t *testing.T) {
	key := NewKey()
	l := listen(t, key)
	theirs, ours := must(NewKey().tlsConfig()).Certificates[0], must(key.tlsConfig()).Certificates[0]
	for name, certificates := range map[string][]tls.Certificate{
		"no certificate":                     nil,
		"another key's":                      {theirs},
		"the right one, without its secret":  {{Certificate: ours.Certificate, PrivateKey: theirs.PrivateKey}},
		"the right one, second in its chain": {{Certificate: [][]byte{theirs.Certificate[0], ours.Certificate[0]}, PrivateKey: theirs.PrivateKey}},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		socket := must(net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
		config := &tls.Config{NextProtos: []string{"weft"}, InsecureSkipVerify: true, Certificates: certificates}
		conn, err := quic.Dial(ctx, socket, net.UDPAddrFromAddrPort(l.Addr()), config, quicConfig())
		if err == nil { // in TLS 1.3 the client finishes first
			_, err = conn.AcceptStream(ctx)
		}
		if refusal, ok := errors.AsType[*quic.TransportError](err); !ok || !refusal.Remote || !refusal.ErrorCode.IsCryptoError() {
			t.Errorf("%s: got %v", name, err)
		}
		cancel()
		_ = socket.Close()
	}
	if client, server := pair(t, l, key); server.RemoteAddr().String() != client.quic.LocalAddr().String() {
		t.Error("a refused client was accepted before the one with the key")
	}
}

func TestTheOtherEndLearnsWhyAConnectionClosed(t *testing.T) {
	key := NewKey()
	client, server := pair(t, listen(t, key), key)
	server.CloseBecause("it is full")
	if _, err := client.Accept(t.Context()); !strings.Contains(fmt.Sprint(err), "it is full") {
		t.Errorf("got %v", err)
	}
}

func TestStreamsPastTheLimitWait(t *testing.T) {
	key := NewKey()
	client, _ := pair(t, listen(t, key), key)
	for range maxStreams {
		must(client.Open(t.Context()))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := client.Open(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestAPortThatStaysSilentIsNamedAsSuch(t *testing.T) {
	silent := must(net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := Dial(ctx, silent.LocalAddr().String(), NewKey()); !errors.Is(err, ErrNoAnswer) {
		t.Errorf("got %v", err)
	}
}
