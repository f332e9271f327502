//go:build conformance

package conformance

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/weft/weft/devices/devicetest"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/backend"
	"github.com/weft/weft/internal/ggml/wire"
)

const vulkanServer = "RPC_SERVER_VULKAN"

// fresh connects to the server after starting it again.
func (s *rpcServer) fresh(t *testing.T) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) {
		s.kill()
		s.start(t)
		return new(net.Dialer).DialContext(ctx, "tcp", s.address.String())
	}
}

// probes holds what each server program was found to support, since Vulkan's takes minutes.
var probes sync.Map

// probedDevice is a server of the program that a variable names, with what a probe found of it.
func probedDevice(t *testing.T, variable string) *backend.Device {
	t.Helper()
	server := startRPCServer(t, supplied(t, variable), 1)
	connect := server.fresh(t)
	if _, known := probes.Load(variable); !known {
		support, err := backend.Probe(t.Context(), connect)
		must(t, err)
		t.Logf("%d kernels of attention, the recurrences %v, and these products: %v", len(support.Attention), support.Recurrences, support.Ops[graph.OpMatMul])
		probes.Store(variable, support)
	}
	support, _ := probes.Load(variable)
	conn, err := connect(t.Context())
	must(t, err)
	d, err := backend.Open(conn, backend.Options{Name: variable, Patience: backend.DefaultPatience, Support: support.(*backend.Support)})
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func TestAnRPCServerPassesTheDeviceSuite(t *testing.T) {
	for _, v := range wire.Versions() {
		t.Run(v.String(), func(t *testing.T) {
			d := probedDevice(t, serverVariable(v))
			if tier := d.Info().Tier; tier != "rpc-"+v.String() {
				t.Fatalf("%s speaks %s", serverVariable(v), tier)
			}
			devicetest.Run(t, d)
		})
	}
}

// ggml's Vulkan back end aborts at a copy of Q4_K, which is tried before any product. It does
// not pass the suite: it rounds products of F32 to f16.
func TestAProbeOutlivesAMissingKernel(t *testing.T) {
	ops := probedDevice(t, vulkanServer).Info().Ops
	if slices.Contains(ops[graph.OpCopy], graph.Q4_K) || !slices.Contains(ops[graph.OpMatMul], graph.Q4_K) {
		t.Errorf("it copies %v and multiplies %v", ops[graph.OpCopy], ops[graph.OpMatMul])
	}
}
