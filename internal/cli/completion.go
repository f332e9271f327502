package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var flagChoices = map[string][]string{
	"devices":   {"cpu", "cuda", "ggml"},
	"kv-type":   {"f16", "q8_0"},
	"log-level": {"debug", "info", "warn", "error"},
	"parallel":  {"auto", "layers", "tensor"},
	"quantize":  {"q8_0", "q4_0"},
}

// CompleteModels has shells complete the flags that take a model, under root, with names or else with files.
func CompleteModels(root *cobra.Command, names func() []string) {
	for _, flag := range []string{"model", "draft-model"} {
		// It fails for a command that lacks the flag, or that completes it already.
		_ = root.RegisterFlagCompletionFunc(flag, func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return slices.DeleteFunc(names(), func(name string) bool { return !strings.HasPrefix(name, typed) }), cobra.ShellCompDirectiveDefault
		})
	}
	for _, cmd := range root.Commands() {
		CompleteModels(cmd, names)
	}
}

// completeRest keeps shells from offering files, as they do by default, where the help names no file.
func completeRest(cmd *cobra.Command) {
	if cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil && !strings.Contains(cmd.Use, "FILE") {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		directive := cobra.ShellCompDirectiveNoFileComp
		switch value, _ := pflag.UnquoteUsage(flag); strings.ToUpper(value) {
		case "FILE", "PROGRAM":
			directive = cobra.ShellCompDirectiveDefault
		case "DIR":
			directive = cobra.ShellCompDirectiveFilterDirs
		}
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(flagChoices[flag.Name], directive)) // an earlier one stands
	})
	for _, sub := range cmd.Commands() {
		completeRest(sub)
	}
}
