package coordinator

import (
	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/cli"
)

func modelCommands() []*cobra.Command {
	return []*cobra.Command{
		cli.Command(&cobra.Command{Use: "ps", Short: "List the models that your servers have loaded"}, ps),
		cli.Command(&cobra.Command{Use: "stop MODEL", Args: cobra.ExactArgs(1), Short: "Unload a model from your servers"}, stop),
	}
}
