package server_test

import (
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/weft/weft/internal/cli/coordinator"
	"github.com/weft/weft/internal/cli/daemon"
	"github.com/weft/weft/internal/ggml/wire"
)

// TestMain puts the three programs on the path.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"coordinator":     func() { os.Exit(coordinator.Main()) },
		"worker":          func() { os.Exit(daemon.Main()) },
		"ggml-rpc-server": fakeRPCServer,
	})
}

// fakeRPCServer is ggml's program, with the devices in $FAKE_DEVICES. It computes nothing,
// and all its memory reads as zeros. In the folder $FAKE_SERVER, the file "requests" counts
// the latest server's requests up to its last read, and a number in "fuse" has the next
// server abort at that request.
func fakeRPCServer() {
	host, port, device := flag.String("host", "", ""), flag.String("port", "", ""), flag.String("device", "", "")
	flag.Int("threads", 1, "")
	flag.Parse()
	for name := range strings.FieldsSeq(os.Getenv("FAKE_DEVICES")) {
		if *device == "" || strings.EqualFold(*device, name) {
			fmt.Printf("  %s: a fake (1024 MiB, 1024 MiB free)\n", name)
		}
	}
	if *host == "none" {
		return
	}
	conn := orExit(orExit(net.Listen("tcp", net.JoinHostPort(*host, *port))).Accept())
	fmt.Println("Accepted client connection")
	dir := os.Getenv("FAKE_SERVER")
	fuse, _ := os.ReadFile(filepath.Join(dir, "fuse"))
	_ = os.Remove(filepath.Join(dir, "fuse")) // there may be none
	counter, c := orExit(os.Create(filepath.Join(dir, "requests"))), orExit(wire.Accept(conn, wire.V7))
	for request := 1; ; request++ {
		command := orExit(c.Next())
		if strconv.Itoa(request) == string(fuse) {
			log.Fatal("GGML_ASSERT(fuse) failed")
		}
		if command == wire.CmdGet {
			orExit(counter.WriteAt([]byte(strconv.Itoa(request)), 0))
		}
		if err := answerWithZeros(c, command, uint64(request)); err != nil {
			log.Fatal(err)
		}
	}
}

func answerWithZeros(c *wire.ServerConn, command wire.Command, handle uint64) error {
	switch command {
	case wire.CmdAlloc:
		return wire.Reply(c, wire.Allocated{Buffer: handle, Size: orExit(wire.Receive[wire.Alloc](c)).Size})
	case wire.CmdGet:
		return wire.Reply(c, make([]byte, orExit(wire.Receive[wire.Get](c)).Size))
	}
	orExit(c.Bytes(c.Left()))
	switch command {
	case wire.CmdSet, wire.CmdCompute, wire.CmdRecompute:
		return nil
	case wire.CmdMemory:
		return wire.Reply(c, wire.Memory{Free: 1 << 30, Total: 1 << 30})
	case wire.CmdAlignment, wire.CmdMaxSize, wire.CmdBase, wire.CmdAllocSize:
		return wire.Reply(c, map[wire.Command]uint64{wire.CmdAlignment: 256, wire.CmdMaxSize: 1 << 30}[command])
	case wire.CmdDeviceCount:
		return wire.Reply(c, uint32(1))
	}
	return wire.Reply(c, struct{}{})
}

func orExit[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
