package coordinator

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weft/weft/internal/api/owner"
	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/source"
)

const noServer = "no server of this user's is running: `coordinator serve` starts one"

func ps(ctx context.Context, out *cli.Output, _ []string) error {
	all, err := loadedModels(ctx)
	if out.JSON {
		return errors.Join(err, cli.PrintJSON(append([]loadedModel{}, all...)))
	}
	rows := [][]string{{"NAME", "SIZE", "PROCESSOR", "CONTEXT", "WORKERS", "UNTIL", "SERVER"}}
	for _, m := range all {
		rows = append(rows, []string{m.ID, cli.Size(m.Bytes), processors(m.GPUShare), strconv.Itoa(m.Context), strings.Join(m.Workers, ","), until(m.Model), m.URL})
	}
	err = errors.Join(err, cli.Table(os.Stdout, rows))
	if len(owner.Running()) == 0 {
		fmt.Fprintln(os.Stderr, noServer)
	}
	return err
}

func processors(gpuShare float64) string {
	switch percent := int(math.Round(100 * gpuShare)); percent {
	case 0:
		return "100% CPU"
	case 100:
		return "100% GPU"
	default:
		return fmt.Sprintf("%d%%/%d%% CPU/GPU", 100-percent, percent)
	}
}

func until(m owner.Model) string {
	switch {
	case m.Stopping:
		return "stopping"
	case m.Requests > 0:
		return "in use"
	case time.Until(m.Expires) > pool.Forever/2:
		return "forever"
	}
	return humanize.Time(m.Expires)
}

func stop(ctx context.Context, out *cli.Output, args []string) error {
	name := args[0]
	all, err := loadedModels(ctx)
	// An id comes first, since a server may offer one file under several.
	meant := loadedAs(all, name, "")
	if local, found := source.FindLocal(ctx, name); found && len(meant) == 0 {
		meant = loadedAs(all, name, local.Path)
	}
	switch {
	case len(meant) > 0:
		err = errors.Join(err, unload(ctx, meant))
	case err == nil && len(owner.Running()) == 0:
		err = errors.New(noServer)
	case err == nil:
		err = fmt.Errorf("%s is not loaded: `coordinator ps` lists the models that are", name)
	}
	if err != nil {
		return err
	}
	if out.JSON {
		return cli.PrintJSON(meant)
	}
	for _, m := range meant {
		if m.Requests > 0 {
			fmt.Printf("%s stops once its requests have ended\n", cli.Printable(m.ID))
		} else {
			fmt.Printf("stopped %s\n", cli.Printable(m.ID))
		}
	}
	return nil
}

// loadedAs returns the models that have an id, or were read from a path.
func loadedAs(all []loadedModel, id, path string) []loadedModel {
	return slices.DeleteFunc(slices.Clone(all), func(m loadedModel) bool {
		return !strings.EqualFold(strings.TrimSuffix(m.ID, ":latest"), strings.TrimSuffix(id, ":latest")) && !sameFile(m.Path, path)
	})
}

func unload(ctx context.Context, models []loadedModel) (err error) {
	for _, m := range models {
		err = errors.Join(err, m.server.Unload(ctx, m.ID))
	}
	return err
}
