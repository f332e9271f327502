//go:build conformance

package conformance

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft/devices/devicetest"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/backend"
	"github.com/weft/weft/internal/ggml/wire"
)

const vulkanServer, blasServer = "RPC_SERVER_VULKAN", "RPC_SERVER_BLAS"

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

func TestVulkanPassesTheDeviceSuite(t *testing.T) {
	d := probedDevice(t, vulkanServer)
	devicetest.Run(t, d)
}

// ggml's BLAS back end aborts at all but products.
func TestAProbeOutlivesABackEndThatLacksKernels(t *testing.T) {
	server := startRPCServer(t, supplied(t, blasServer), 1, "--device", "BLAS")
	_, err := backend.Probe(t.Context(), server.fresh(t))
	if err == nil || !strings.Contains(err.Error(), "cannot even copy") {
		t.Errorf("probing BLAS alone gave %v", err)
	}
}
