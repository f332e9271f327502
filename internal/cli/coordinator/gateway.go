package coordinator

import (
	"context"
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/ggml/gateway"
	"github.com/weft/weft/internal/ggml/wire"
)

func gatewayCommand() *cobra.Command {
	return cli.Command(&cobra.Command{
		Use: "gateway", Short: "Offer the workers' devices to llama.cpp and other clients of ggml's RPC",
		Example: "  coordinator gateway\n  llama-cli -m model.gguf --rpc 127.0.0.1:50052",
	}, serveGateway)
}

func serveGateway(ctx context.Context, s *cli.Gateway, _ []string) error {
	version, err := wire.ParseVersion(s.Protocol)
	if err != nil {
		return err
	}
	address, err := net.ResolveTCPAddr("tcp", s.Listen)
	if err != nil {
		return fmt.Errorf("--listen must be HOST:PORT: %w", err)
	}
	if !address.IP.IsLoopback() && !s.AllowUnauthenticated {
		return fmt.Errorf("--listen %q is not loopback, and ggml's protocol has no authentication or encryption: "+
			"run the gateway on the client's machine, or add --allow-unauthenticated", s.Listen)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	defer listener.Close()
	log := s.Logger(true)
	c, err := joinFor(ctx, s.Cluster, log, 1)
	if err != nil {
		return err
	}
	defer c.close()
	if !address.IP.IsLoopback() {
		log.Warn("anyone who reaches this address can use the cluster, without its key", "address", listener.Addr())
	}
	log.Info("the gateway is ready", "address", listener.Addr().String(), "protocol", version.String())
	return (&gateway.Gateway{Cluster: c.Cluster, Version: version, Logger: log}).Serve(ctx, listener)
}
