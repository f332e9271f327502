package coordinator

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/rpc"
)

func nodes(ctx context.Context, s *cli.Nodes, _ []string) error {
	c, err := join(ctx, s.Cluster, s.Output)
	if err != nil {
		return err
	}
	defer c.close()
	workers, err := c.Workers(ctx)
	if err != nil {
		return err
	}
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

func keygen(_ context.Context, s *cli.Output, _ []string) error {
	key := rpc.NewKey()
	if s.JSON {
		return cli.PrintJSON(struct {
			Key rpc.Key `json:"key"`
		}{key})
	}
	text, err := key.MarshalText()
	if err == nil {
		_, err = fmt.Printf("%s\n", text)
	}
	return err
}
