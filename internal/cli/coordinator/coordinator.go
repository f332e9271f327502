// Package coordinator is the coordinator's command line.
package coordinator

import (
	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/cli/service"
)

// Main runs the coordinator and returns its exit status.
func Main() int {
	root := &cobra.Command{Use: "coordinator", Short: "Run language models and tensor graphs on a weft cluster"}
	root.AddCommand(
		runCommand(),
		serveCommand(),
		service.Server(),
		prefixesCommand(),
		gatewayCommand(),
		cli.Group("graph", "Work with graph files", cli.Command(&cobra.Command{
			Use: "run FILE", Args: cobra.ExactArgs(1),
			Short:   "Run a graph file and print its outputs",
			Example: "  coordinator graph run graph.yaml --input x=x.npy --local 2",
		}, runGraph)),
		cli.Command(&cobra.Command{Use: "tokenize", Short: "Turn standard input into a model's token ids"}, tokenize),
		cli.Command(&cobra.Command{Use: "perplexity", Short: "Measure a model's perplexity on a text"}, perplexity),
		cli.Command(&cobra.Command{Use: "nodes", Short: "List the workers and their devices"}, nodes),
		cli.Command(&cobra.Command{
			Use: "doctor", Short: "Test each worker and each pair of workers, and say what to fix",
			Example: "  coordinator doctor\n  coordinator doctor --join attic --key-file cluster.key",
		}, diagnose),
		cli.Command(&cobra.Command{Use: "keygen", Short: "Print a new cluster key"}, keygen),
		cli.Command(&cobra.Command{Use: "bench", Short: "Time a model or, without one, the workers"}, bench),
	)
	root.AddCommand(modelCommands()...)
	root.AddCommand(pairingCommands()...)
	cli.CompleteModels(root, modelNames)
	return cli.Main(root)
}
