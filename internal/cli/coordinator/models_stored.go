package coordinator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/weft/weft/internal/api/owner"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/hub"
	"github.com/weft/weft/internal/llm/library"
	"github.com/weft/weft/internal/llm/source"
)

// pulled is what `pull --json` prints.
type pulled struct {
	Name            string `json:"name"`
	Status          string `json:"status"` // downloaded, updated or up to date
	Path            string `json:"path"`
	DownloadedBytes int64  `json:"downloaded_bytes"`
}

func pull(ctx context.Context, s *cli.Pull, args []string) error {
	name := args[0]
	if !hub.IsName(name) {
		return fmt.Errorf("%s is not a name on the Hugging Face Hub: write owner/repo or owner/repo:Q4_K_M. "+
			"A model that ollama has fetched needs no pull, and `coordinator list` shows it", name)
	}
	files := modelFiles{Model: cli.Model{Source: cli.Source{Model: name}}}
	if !s.NoImages {
		files.vision = new(cli.Vision)
	}
	old, _ := library.Find(ctx, name)
	spec, finish := files.spec(nil)
	path, downloaded, err := spec.Pull(ctx)
	if finish(); err != nil {
		return err
	}
	announce(ctx, name)
	result := pulled{Name: name, Status: "downloaded", Path: path, DownloadedBytes: downloaded}
	if old.Store == library.HubCache && downloaded == 0 {
		result.Status = "up to date"
	} else if old.Store == library.HubCache {
		result.Status = "updated"
		release(ctx, name, old.Path) // so that the next request loads the new version
	}
	if s.JSON {
		return cli.PrintJSON(result)
	}
	_, err = fmt.Printf("%s: %s\n", name, result.Status)
	return err
}

// release has this user's servers unload a model whose files are replaced or removed.
func release(ctx context.Context, name, path string) {
	all, err := loadedModels(ctx)
	if err := errors.Join(err, unload(ctx, loadedAs(all, name, path))); err != nil {
		fmt.Fprintln(os.Stderr, cli.Printable(err.Error()))
	}
}

// announce has this user's servers look for new models, and tells of each that does not offer this one.
func announce(ctx context.Context, name string) {
	for _, server := range owner.Running() {
		if offered, err := server.Rescan(ctx, name); err != nil {
			fmt.Fprintln(os.Stderr, cli.Printable(err.Error()))
		} else if !offered {
			fmt.Fprintf(os.Stderr, "The server at %s does not offer this model. With --all-models, a server offers all that it can run.\n", server.URL)
		}
	}
}

func list(ctx context.Context, out *cli.Output, args []string) error {
	all, err := library.List(ctx)
	if err != nil {
		return err
	}
	if len(args) > 0 {
		all = slices.DeleteFunc(all, func(m library.Model) bool {
			return !strings.Contains(strings.ToLower(m.Name), strings.ToLower(args[0]))
		})
	}
	slices.SortStableFunc(all, func(a, b library.Model) int { return b.Modified.Compare(a.Modified) })
	if out.JSON {
		return cli.PrintJSON(append([]library.Model{}, all...))
	}
	rows := [][]string{{"NAME", "SIZE", "MODIFIED", "STORE"}}
	for _, m := range all {
		rows = append(rows, []string{m.Name, cli.Size(m.Size), humanize.Time(m.Modified), string(m.Store)})
	}
	return cli.Table(os.Stdout, rows)
}

// modelNames lists the models on this machine, for a shell to complete.
func modelNames() (names []string) {
	all, _ := library.List(context.Background()) // a shell has no place for an error
	for _, m := range all {
		names = append(names, m.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// removed is an item of what `rm --json` prints.
type removed struct {
	Name       string `json:"name"`
	FreedBytes int64  `json:"freed_bytes"`
}

// remove goes on after a name that fails.
func remove(ctx context.Context, out *cli.Output, names []string) error {
	client, err := hub.FromEnv()
	if err != nil {
		return err
	}
	done := []removed{}
	for _, name := range names {
		freed, failure := removeOne(ctx, client, name)
		if err = errors.Join(err, failure); failure != nil {
			continue
		}
		if done = append(done, removed{name, freed}); !out.JSON {
			fmt.Printf("removed %s, which freed %s\n", name, cli.Size(freed))
		}
		for _, server := range owner.Running() {
			_, _ = server.Rescan(ctx, name) // it would notice by itself a moment later
		}
	}
	if out.JSON {
		return errors.Join(err, cli.PrintJSON(done))
	}
	return err
}

func removeOne(ctx context.Context, client *hub.Client, name string) (freed int64, err error) {
	if stored, found := client.Local(ctx, name); found {
		release(ctx, name, stored.Path)
	}
	err = fmt.Errorf("%s: %w", name, hub.ErrNotCached)
	if hub.IsName(name) {
		freed, err = client.Remove(ctx, name)
	}
	if !errors.Is(err, hub.ErrNotCached) {
		return freed, err
	}
	switch m, found := source.FindLocal(ctx, name); {
	case !found:
		return 0, fmt.Errorf("%w: `coordinator list` shows the models that are", err)
	case m.Store == library.Ollama:
		return 0, fmt.Errorf("%s is ollama's, and weft only reads it: remove it with `ollama rm %s`", name, m.Name)
	case m.Store == library.LMStudio:
		return 0, fmt.Errorf("%s is LM Studio's, and weft only reads it: remove it in LM Studio", name)
	}
	return 0, fmt.Errorf("%s is a path, and rm takes only names in the Hugging Face cache: `coordinator list` shows them", name)
}
