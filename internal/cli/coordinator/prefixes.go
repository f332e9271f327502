package coordinator

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/spill"
)

// openPrefixes returns the server's store, or nil if it is to have none. A server
// whose cache folder cannot be written still serves.
func openPrefixes(s *cli.Serve) *spill.Store {
	if s.PrefixCache == 0 {
		return nil
	}
	opts := spill.Options{CacheDir: s.Dir(), Size: int64(s.PrefixCache), RAM: int64(s.PrefixCacheRAM), Logger: s.Logger(true)}
	store, err := spill.Open(opts)
	if err != nil {
		opts.Logger.Warn("prefixes are kept in RAM only: name a folder that can be written with --cache-dir", "reason", err)
		opts.CacheDir = ""
		store, _ = spill.Open(opts) // only a folder can fail
	}
	return store
}

func prefixesCommand() *cobra.Command {
	return cli.Group("prefixes", "Look after the prefixes that servers keep",
		cli.Command(&cobra.Command{Use: "clear", Short: "Remove every user's stored prefixes; safe while servers run"}, clearPrefixes))
}

type clearSettings struct {
	cli.Output
	cli.Cache
}

func clearPrefixes(_ context.Context, s *clearSettings, _ []string) error {
	if s.Dir() == "" {
		return errors.New("this user has no cache folder: name one with --cache-dir")
	}
	freed, err := spill.Clear(s.Dir())
	if err != nil {
		return err
	}
	if s.JSON {
		return cli.PrintJSON(struct {
			Freed int64 `json:"freed_bytes"`
		}{freed})
	}
	_, err = fmt.Printf("freed %s\n", cli.Size(freed))
	return err
}
