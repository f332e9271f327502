package coordinator

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/cli"
)

func nodes(ctx context.Context, s *cli.Nodes, _ []string) error {
	c, workers, err := joinAndList(ctx, s.Cluster, s.Output, (*cluster.Cluster).Workers)
	if err != nil {
		return err
	}
	defer c.close()
	if s.JSON {
		return cli.PrintJSON(struct {
			Workers []cluster.Worker `json:"workers"`
		}{workers})
	}
	rows := [][]string{{"WORKER", "ADDRESS", "DEVICE", "TIER", "FREE", "MEMORY", "READS", "MULTIPLIES", "OPS", "MODEL"}}
	for _, w := range workers {
		name := w.Name
		if w.Draining {
			name += " (leaving)"
		}
		for _, d := range w.Devices {
			rows = append(rows, []string{
				name, w.Address, d.Name, d.Tier, cli.Size(d.FreeMemory), cli.Size(d.Memory),
				fmt.Sprintf("%.1f GB/s", d.Bandwidth/1e9), fmt.Sprintf("%.0f Gop/s", d.Operations/1e9), strconv.Itoa(len(d.Ops)), d.Description,
			})
		}
	}
	return cli.Table(os.Stdout, rows)
}
