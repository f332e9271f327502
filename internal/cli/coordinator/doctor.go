package coordinator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/doctor"
	"github.com/weft/weft/internal/local"
	"github.com/weft/weft/rpc"
)

func diagnose(ctx context.Context, s *cli.Nodes, _ []string) error {
	report, err := examine(ctx, s.Cluster)
	if err != nil {
		return err
	}
	if s.JSON {
		err = cli.PrintJSON(report)
	} else {
		err = printReport(os.Stdout, report)
	}
	if err == nil && !report.OK {
		err = errors.New("something is broken: see the findings")
	}
	return err
}

func examine(ctx context.Context, s cli.Cluster) (doctor.Report, error) {
	if s.Local != 0 {
		return examineLocal(ctx, s)
	}
	if len(s.Join) == 0 {
		return doctor.Report{}, errors.New("say what to examine: --join ADDR for a cluster, or --local N for workers on this machine")
	}
	key, err := s.Key()
	if err != nil {
		return doctor.Report{}, err
	}
	return doctor.Examine(ctx, s.Join, key)
}

// examineLocal starts the workers itself, since a cluster keeps their key private.
func examineLocal(ctx context.Context, s cli.Cluster) (doctor.Report, error) {
	const maxWorkers = 64
	if s.Local < 1 || s.Local > maxWorkers {
		return doctor.Report{}, fmt.Errorf("cannot start %d local workers: the number must be from 1 to %d", s.Local, maxWorkers)
	}
	key, addresses := rpc.NewKey(), make([]string, s.Local)
	for i := range addresses {
		child, err := local.Start(ctx, local.Spec{
			Name: "local-" + strconv.Itoa(i), Key: key, Sharers: s.Local,
			Threads: s.Threads, Memory: int64(s.Memory), Devices: s.Devices,
		})
		if err != nil {
			return doctor.Report{}, err
		}
		defer child.Stop()
		addresses[i] = child.Address
	}
	return doctor.Examine(ctx, addresses, key)
}

func printReport(out io.Writer, r doctor.Report) error {
	workers := [][]string{{"WORKER", "ADDRESS", "TIER", "UDP RECEIVE", "UDP SEND", "RELEASE"}}
	for _, w := range r.Workers {
		workers = append(workers, []string{w.Name, w.Address, w.CPUTier, cli.Size(int64(w.ReceiveBuffer)), cli.Size(int64(w.SendBuffer)), w.Release})
	}
	links := [][]string{{"FROM", "TO", "ROUND TRIP", "BANDWIDTH"}}
	for _, l := range r.Links {
		roundTrip, bandwidth := fmt.Sprintf("%.2f ms", l.RoundTrip*1e3), fmt.Sprintf("%.1f MB/s", l.Bandwidth/1e6)
		if l.Error != "" {
			roundTrip, bandwidth = "-", l.Error
		}
		links = append(links, []string{l.From, l.To, roundTrip, bandwidth})
	}
	if len(r.Workers) > 0 {
		for _, rows := range [][][]string{workers, links} {
			if err := cli.Table(out, rows); err != nil {
				return err
			}
			fmt.Fprintln(out)
		}
	}
	var text string
	for _, f := range r.Findings {
		text += fmt.Sprintf("%s: %s\n    fix: %s\n", f.Severity, f.Problem, f.Fix)
	}
	if text == "" {
		text = "nothing to fix\n"
	}
	_, err := io.WriteString(out, cli.Printable(text))
	return err
}
