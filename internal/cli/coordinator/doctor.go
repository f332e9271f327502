package coordinator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/cli/doctor"
	"github.com/weft/weft/internal/net/member"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/local"
	"github.com/weft/weft/rpc"
)

const gossipPollInterval = 50 * time.Millisecond

func diagnose(ctx context.Context, s *cli.Nodes, _ []string) error {
	report, err := examine(ctx, s.Cluster, s.Logger(false))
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

func examine(ctx context.Context, s cli.Cluster, log *slog.Logger) (doctor.Report, error) {
	switch s.Local = localWorkers(s); {
	case s.Local != 0 && s.Invite:
		return doctor.Report{}, errInviteLocal
	case s.Local != 0:
		return examineLocal(ctx, s)
	}
	t, err := locate(ctx, s, log)
	if err != nil {
		return doctor.Report{}, err
	}
	defer t.close()
	seeds := slices.Concat(t.workers, t.missing())
	if len(seeds) == 0 {
		return doctor.Report{}, t.check(log)
	}
	if len(t.started) > 0 && t.failure == nil {
		awaitGossip(ctx, t)
	}
	return doctor.Examine(ctx, seeds, t.Key)
}

// awaitGossip gives the worker that this command has just started time to become known
// to the others. Examined sooner, it would be reported as no member.
func awaitGossip(ctx context.Context, t *site) {
	ctx, cancel := context.WithTimeout(ctx, searchTime)
	defer cancel()
	ask := func(address string) member.Found {
		found, _ := member.Search{Key: t.Key, Addresses: []string{address}}.Find(ctx) // the examination reports silence
		return found
	}
	_ = protocol.Every(ctx, gossipPollInterval, func() error {
		own := ask(t.ownAddress())
		unaware := func(other string) bool { return other != own.Name && !slices.Contains(ask(other).Members, own.Name) }
		if len(own.Members) > 1 && !slices.ContainsFunc(own.Members, unaware) {
			cancel()
		}
		return nil
	})
}

// examineLocal starts the workers itself, since a cluster keeps their key private.
func examineLocal(ctx context.Context, s cli.Cluster) (doctor.Report, error) {
	key := rpc.NewKey()
	workers, err := local.Start(ctx, s.Local, localSpec(s, key, true))
	if err != nil {
		return doctor.Report{}, err
	}
	defer workers.Stop()
	return doctor.Examine(ctx, workers.Addresses(), key)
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
