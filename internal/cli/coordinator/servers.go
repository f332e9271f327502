package coordinator

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/weft/weft/internal/api/owner"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/source"
)

// loadedModel is a model on one of this user's servers.
type loadedModel struct {
	owner.Model
	URL    string `json:"server"`
	server owner.Server
}

// loadedModels asks every server. What the others said is good even if one gave an error.
func loadedModels(ctx context.Context) (all []loadedModel, err error) {
	for _, server := range owner.Running() {
		models, failure := server.Loaded(ctx)
		for _, m := range models {
			all = append(all, loadedModel{m, server.URL, server})
		}
		err = errors.Join(err, failure)
	}
	slices.SortFunc(all, func(a, b loadedModel) int { return cmp.Or(cmp.Compare(a.URL, b.URL), cmp.Compare(a.ID, b.ID)) })
	return all, err
}

// findLoaded returns a server that has the weights of a model loaded, just as its files have them.
func findLoaded(ctx context.Context, name string) (owner.Server, owner.Model, bool) {
	all, _ := loadedModels(ctx) // the caller can load the model itself
	if len(all) > 0 {
		local, _ := source.FindLocal(ctx, cmp.Or(name, cli.DefaultModel))
		for _, m := range all {
			if !m.Altered && !m.Stopping && local.Adapter == "" && sameFile(m.Path, local.Path) {
				return m.server, m.Model, true
			}
		}
	}
	return owner.Server{}, owner.Model{}, false
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
