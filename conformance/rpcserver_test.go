//go:build conformance

package conformance

import (
	"bytes"
	"net"
	"net/netip"
	"os/exec"
	"strconv"
	"sync"
	"testing"
	"time"
)

// rpcServer is a stock rpc-server on loopback.
type rpcServer struct {
	program string
	threads int
	address netip.AddrPort
	kill    func()
	log     *bytes.Buffer // of its latest start
}

func startRPCServer(t testing.TB, program string, threads int) *rpcServer {
	t.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	s := &rpcServer{program: program, threads: threads, address: netip.MustParseAddrPort(free.Addr().String())}
	must(t, free.Close())
	s.start(t)
	return s
}

func (s *rpcServer) start(t testing.TB) {
	t.Helper()
	var log bytes.Buffer
	cmd := exec.Command(s.program, "--port", strconv.Itoa(int(s.address.Port())), "--threads", strconv.Itoa(s.threads))
	cmd.Stderr = &log
	must(t, cmd.Start())
	kill := sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	s.kill, s.log = kill, &log
	t.Cleanup(func() {
		if kill(); t.Failed() && s.log == &log {
			t.Logf("the server's log ends:\n%s", log.Bytes()[max(0, log.Len()-2000):])
		}
	})
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		conn, err := net.Dial("tcp", s.address.String())
		if err == nil {
			must(t, conn.Close())
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}
