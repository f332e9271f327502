package coordinator

import (
	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/cli"
)

func modelCommands() []*cobra.Command {
	return []*cobra.Command{
		cli.Command(&cobra.Command{
			Use: "plan [MODEL]", Args: cobra.MaximumNArgs(1), ValidArgsFunction: completeStored,
			Short: "Say whether a model fits and how fast it would be, or where a model or a graph would run",
			Long: "With MODEL, say which of a repository's types fit the cluster, at what context and how fast.\n" +
				"With --model or --graph, show where each part would run, and why. No weights are downloaded.",
			Example: "  coordinator plan " + cli.DefaultModel + "\n  coordinator plan --model big.gguf",
		}, plan),
		cli.Command(&cobra.Command{
			Use: "pull MODEL", Args: cobra.ExactArgs(1), ValidArgsFunction: completeStored,
			Short:   "Download a model from the Hugging Face Hub, or update it",
			Example: "  coordinator pull " + cli.DefaultModel + "\n  coordinator pull owner/repo:Q8_0",
		}, pull),
		cli.Command(&cobra.Command{
			Use: "list [TEXT]", Aliases: []string{"ls"}, Args: cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
			Short: "List the models on this machine, or those with TEXT in their name",
		}, list),
		cli.Command(&cobra.Command{Use: "show MODEL", Args: cobra.ExactArgs(1), ValidArgsFunction: completeStored, Short: "Describe a model on this machine"}, show),
		cli.Command(&cobra.Command{Use: "ps", ValidArgsFunction: cobra.NoFileCompletions, Short: "List the models that your servers have loaded"}, ps),
		cli.Command(&cobra.Command{Use: "stop MODEL", Args: cobra.ExactArgs(1), ValidArgsFunction: completeLoaded, Short: "Unload a model from your servers"}, stop),
		cli.Command(&cobra.Command{Use: "rm MODEL...", Args: cobra.MinimumNArgs(1), ValidArgsFunction: completeStored, Short: "Remove models from the Hugging Face cache"}, remove),
	}
}

func completeStored(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return modelNames(), cobra.ShellCompDirectiveDefault
}

func completeLoaded(cmd *cobra.Command, _ []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
	all, _ := loadedModels(cmd.Context()) // a shell has no place for an error
	for _, m := range all {
		ids = append(ids, m.ID)
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}
