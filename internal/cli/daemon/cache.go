package daemon

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/worker/store"
)

func cacheCommand() *cobra.Command {
	return cli.Group("cache", "Look after the cache of weights",
		cli.Command(&cobra.Command{Use: "list", Short: "List the cached weights, the most recently used first"}, listCache),
		cli.Command(&cobra.Command{Use: "prune", Short: "Remove cached weights; safe while workers run"}, pruneCache))
}

type listSettings struct {
	cli.Output
	cli.Cache
}

type cacheEntry struct {
	Hash     string    `json:"hash"`
	Bytes    int64     `json:"bytes"`
	LastUsed time.Time `json:"last_used"`
	Partial  bool      `json:"partial"`
}

type cacheListing struct {
	Dir     string       `json:"dir"`
	Bytes   int64        `json:"bytes"`
	Entries []cacheEntry `json:"entries"`
}

func listCache(_ context.Context, s *listSettings, _ []string) error {
	cache, err := store.OpenSized(s.Dir(), nil)
	if err != nil {
		return err
	}
	entries, err := cache.List()
	if err != nil {
		return err
	}
	listing := cacheListing{Dir: s.Dir(), Entries: []cacheEntry{}}
	rows := [][]string{{"HASH", "SIZE", "LAST USED", ""}}
	for _, e := range entries {
		listing.Bytes += e.Bytes
		listing.Entries = append(listing.Entries, cacheEntry{e.Hash.String(), e.Bytes, e.LastUsed, e.Partial})
		var note string
		if e.Partial {
			note = "partial"
		}
		rows = append(rows, []string{e.Hash.String()[:16], cli.Size(e.Bytes), e.LastUsed.Format(time.DateTime), note})
	}
	if s.JSON {
		return cli.PrintJSON(listing)
	}
	if err := cli.Table(os.Stdout, rows); err != nil {
		return err
	}
	_, err = fmt.Printf("%d weights, %s, in %s\n", len(entries), cli.Size(listing.Bytes), listing.Dir)
	return err
}

func pruneCache(_ context.Context, s *cli.Prune, _ []string) error {
	cache, err := store.OpenSized(s.Dir(), nil)
	if err != nil {
		return err
	}
	freed, err := cache.Prune(int64(s.Keep))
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
