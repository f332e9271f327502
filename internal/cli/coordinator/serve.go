package coordinator

import (
	"context"
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/api/owner"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/source"
)

const (
	maxSlots = 256
	maxQueue = 4096
)

func serveCommand() *cobra.Command {
	return cli.Command(&cobra.Command{
		Use: "serve", Short: "Serve models over OpenAI's HTTP API, with a web page",
		Long:    "Serve models over OpenAI's HTTP API, with a web page. A model loads on its first request.\nThe default model is " + cli.DefaultModel + ".",
		Example: "  coordinator serve\n  coordinator serve --invite --model big.gguf --listen :8080 --api-key-file api.key",
	}, serve)
}

func serve(ctx context.Context, s *cli.Serve, _ []string) error {
	loading, err := loadingFor(s)
	if err != nil {
		return err
	}
	offers, err := offersOf(s)
	if err != nil {
		return err
	}
	if err := checkFiles(ctx, s, offers, loading); err != nil {
		return err
	}
	ring, err := apiKeys(s)
	if err != nil {
		return err
	}
	listener, err := listenForClients(s, ring != nil)
	if err != nil {
		return err
	}
	defer listener.Close()
	c, err := joinFor(ctx, s.Cluster, s.Logger(true), s.Slots)
	if err != nil {
		return err
	}
	defer c.close()
	c.unloads = true
	c.bars.retire() // the log would draw over them
	if loading.Prefixes = openPrefixes(s); loading.Prefixes != nil {
		defer loading.Prefixes.Close()
	}
	cfg := api.Config{
		Cluster: c.Cluster, Loading: loading, Queue: s.Queue, IdleUnload: s.IdleUnload, Grace: s.ShutdownTimeout,
		Keys: ring, Hosts: hostsOf(s), Transfers: c.bars.transfers, Logger: s.Logger(true),
	}
	var ids []string
	for i, o := range offers {
		ids = append(ids, o.id)
		files := settingsOf(s, offers, i)
		local, _ := source.FindLocal(ctx, o.name)
		open := func(ctx context.Context) (*models.Model, error) { return files.open(ctx, c) }
		cfg.Models = append(cfg.Models, api.Model{ID: o.id, Alias: o.name, Patterns: o.patterns, Open: open, OpenLocal: files.openLocal, Altered: files.alters(local)})
	}
	address := listener.Addr().(*net.TCPAddr)
	if offersAll(s, address, ring != nil) {
		d := &discovery{settings: s, loading: loading, log: cfg.Logger}
		cfg.Discover = func() []api.Model { return d.models(context.WithoutCancel(ctx)) }
	}
	if record, withdraw, err := owner.Announce(address); err != nil {
		cfg.Logger.Warn("ps, stop and run will not find this server, since its record cannot be written", "reason", err)
	} else {
		defer withdraw()
		cfg.OwnerToken = record.Token
	}
	cfg.Logger.Info("ready", "url", "http://"+listener.Addr().String(), "models", ids, "all_models", cfg.Discover != nil, "key", ring != nil)
	return api.Serve(ctx, listener, cfg)
}

// loadingFor refuses now what would otherwise fail only at the first request.
func loadingFor(s *cli.Serve) (loading runner.Options, err error) {
	switch {
	case s.Slots < 1 || s.Slots > maxSlots:
		return loading, fmt.Errorf("--slots is %d, and must be from 1 to %d", s.Slots, maxSlots)
	case s.Queue < 0 || s.Queue > maxQueue:
		return loading, fmt.Errorf("--queue is %d, and must be from 0 to %d", s.Queue, maxQueue)
	case s.Context < 0 || s.Batch < 0 || s.KVTokens < 0:
		return loading, fmt.Errorf("--context is %d, --batch %d and --kv-tokens %d, and none can be negative", s.Context, s.Batch, s.KVTokens)
	case s.KVTokens > 0 && s.KVTokens < s.Context:
		return loading, fmt.Errorf("--kv-tokens is %d, and must hold a whole --context of %d", s.KVTokens, s.Context)
	case s.IdleUnload < 0 || s.ShutdownTimeout < 0:
		return loading, fmt.Errorf("--idle-unload is %v and --shutdown-timeout %v, and neither can be negative", s.IdleUnload, s.ShutdownTimeout)
	}
	if _, err := quantizeType(cli.Model{Loading: s.Loading}); err != nil {
		return loading, err
	}
	loading = optionsOf(s.Cluster, s.Loading, s.Speculation)
	loading.Limits.Sequences, loading.Limits.CacheTokens, loading.ClipContext = s.Slots, s.KVTokens, true
	loading.Images = !s.NoImages
	return loading, models.CheckImageTokens(s.ImageTokens)
}
