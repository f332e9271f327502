//go:build conformance

package conformance

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/weft/weft/devices/devicetest"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/backend"
	"github.com/weft/weft/internal/ggml/wire"
)

// probes holds what each server program was found to support, since Vulkan's takes minutes.
var probes sync.Map

// probedDevice is a server of the program that a variable names, with what a probe found of it.
func probedDevice(t *testing.T, variable string) (*backend.Device, *backend.Support) {
	t.Helper()
	server := startRPCServer(t, supplied(t, variable), 1)
	connect := func(context.Context) (net.Conn, error) {
		server.kill()
		server.start(t)
		return net.Dial("tcp", server.address.String())
	}
	if _, known := probes.Load(variable); !known {
		support, err := backend.Probe(t.Context(), connect)
		must(t, err)
		t.Logf("%d kernels of attention, the recurrences %v, and these products: %v", len(support.Attention), support.Recurrences, support.Ops[graph.OpMatMul])
		probes.Store(variable, support)
	}
	support, _ := probes.Load(variable)
	conn, err := connect(t.Context())
	must(t, err)
	d, err := backend.Open(conn, backend.Options{Name: variable, Patience: 4 * backend.DefaultPatience, Support: support.(*backend.Support)})
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d, support.(*backend.Support)
}

func TestAnRPCServerPassesTheDeviceSuite(t *testing.T) {
	for _, v := range wire.Versions() {
		t.Run(v.String(), func(t *testing.T) {
			d, _ := probedDevice(t, serverVariable(v))
			if tier := d.Info().Tier; tier != "rpc-"+v.String() {
				t.Fatalf("%s speaks %s", serverVariable(v), tier)
			}
			devicetest.Run(t, d)
		})
	}
}

func TestVulkanPassesTheDeviceSuite(t *testing.T) {
	d, _ := probedDevice(t, "RPC_SERVER_VULKAN")
	devicetest.Run(t, d)
}
