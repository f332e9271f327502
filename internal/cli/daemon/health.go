package daemon

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/worker/monitor"
)

func healthCommand() *cobra.Command {
	return cli.Command(&cobra.Command{
		Use: "health", Short: "Ask a running worker whether it is alive; the exit status tells",
		Example: "  worker health --http :7421",
	}, checkHealth)
}

func checkHealth(ctx context.Context, s *cli.Health, _ []string) error {
	if s.HTTP == "" {
		return errors.New("say where the worker serves HTTP: give both it and this command the same --http")
	}
	path := monitor.HealthPath
	if s.Ready {
		path = monitor.ReadyPath
	}
	if err := monitor.Check(ctx, s.HTTP, path); err != nil {
		return err
	}
	if s.JSON {
		return cli.PrintJSON(struct {
			OK bool `json:"ok"`
		}{true})
	}
	_, err := fmt.Println("ok")
	return err
}
