package coordinator

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/library"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/runner"
)

// offersAll is true by default only for a server that is one person's and was given no list of
// models. Any other would show, to people who were promised a list, whatever its owner downloads.
func offersAll(s *cli.Serve, address *net.TCPAddr, hasKeys bool) bool {
	if s.AllModels != nil {
		return *s.AllModels
	}
	return len(s.Model)+len(s.MoreModels)+len(s.APIHosts) == 0 && address.IP.IsLoopback() && !hasKeys
}

// discovery finds the models on this machine that a server can run. Its calls must not overlap.
type discovery struct {
	settings *cli.Serve
	loading  runner.Options
	log      *slog.Logger
	runs     map[modelVersion]bool // so that each model's headers are read once
}

type modelVersion struct {
	name, path string
	size       int64
	modified   time.Time
}

func (d *discovery) models(ctx context.Context) (offered []api.Model) {
	all, _ := library.List(ctx) // with no Hugging Face cache, the other stores remain
	runs := map[modelVersion]bool{}
	for _, m := range all {
		files, version := servedFiles(d.settings, m.Name), modelVersion{m.Name, m.Path, m.Size, m.Modified}
		works, known := d.runs[version]
		if !known {
			err := files.check(m, d.loading)
			if works = err == nil; !works {
				d.log.Info("not offered", "model", m.Name, "because", err)
			}
		}
		if runs[version] = works; works {
			offered = append(offered, api.Model{
				ID: strings.ToValidUTF8(m.Name, "?"), Is: m.Is, Altered: files.alters(m),
				Open: func(context.Context) (*models.Model, error) { return files.openFound(m) },
			})
		}
	}
	d.runs = runs
	return offered
}
