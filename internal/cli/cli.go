// Package cli is what the two programs' command lines share.
package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/weft/weft/config"
	"github.com/weft/weft/internal/net/protocol"
)

// interrupted is the status by which shells know that a signal ended a program.
const interrupted = 130

// configFlag is the flag that [config.Bind] declares for the config file.
const configFlag = "config"

// Main runs a program and returns its exit status. A first SIGINT or SIGTERM ends
// the command's context, and a second the process.
func Main(root *cobra.Command) int {
	ctx, stop := untilSignal()
	defer stop()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = fmt.Sprintf("%s (protocol %d)", protocol.Release(), protocol.Version)
	root.SetFlagErrorFunc(pointToHelp)
	completeRest(root)
	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr)
		return interrupted
	default:
		fmt.Fprintf(os.Stderr, "%s: %s\n", root.Name(), Printable(err.Error()))
		return 1
	}
}

func pointToHelp(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: see `%s --help`", err, cmd.CommandPath())
}

// Command completes cmd with the flags of its settings S, and with run.
func Command[S any](cmd *cobra.Command, run func(ctx context.Context, settings *S, args []string) error) *cobra.Command {
	settings := new(S)
	config.Bind(cmd.Flags(), settings)
	checkArgs := cmd.Args
	if checkArgs == nil {
		checkArgs = cobra.NoArgs
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error { return pointToHelp(cmd, checkArgs(cmd, args)) }
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := config.Load(cmd.Flags(), allKeys()...); err != nil {
			return err
		}
		flags := cmd.Flags()
		if member, ok := any(settings).(interface{ setConfigFile(string) }); ok {
			member.setConfigFile(flags.Lookup(configFlag).Value.String())
		}
		// Local workers override a cluster, but not one that was typed over a stored default.
		if (flags.Changed("join") || flags.Changed("invite")) && flags.Lookup("local") != nil && !flags.Changed("local") {
			if err := flags.Set("local", "0"); err != nil {
				return err
			}
		}
		return run(cmd.Context(), settings, args)
	}
	return cmd
}

// Group returns a command that only holds others.
func Group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// rawControls are the control characters that encoding/json leaves as they are.
var rawControls = regexp.MustCompile(`[\x{7f}-\x{9f}]`)

// PrintJSON writes v to standard output as one line, which cannot steer a terminal.
func PrintJSON[T any](v T) error {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	_, err := os.Stdout.WriteString(rawControls.ReplaceAllStringFunc(line.String(), func(c string) string { return fmt.Sprintf(`\u%04x`, []rune(c)[0]) }))
	return err
}

// Printable replaces the characters by which text could steer a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Table writes rows in aligned columns.
func Table(w io.Writer, rows [][]string) error {
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(aligned, Printable(strings.Join(row, "\t")))
	}
	return aligned.Flush()
}

// Size writes a number of bytes for people.
func Size(bytes int64) string { return config.Size(max(bytes, 0)).String() }
