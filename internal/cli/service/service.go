// Package service installs the worker or the server as a service of the system.
//
// A service runs as the user who installed it, and so shares that user's saved
// cluster, config file and models. Its unit, which everyone can read, names only
// the program and a private file that holds the flags and variables.
package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/cli"
)

const (
	workerName = "weft-worker"
	serverName = "weft-server"
	// stopMargin is how long a service has to exit after its own timeout, before it is killed.
	stopMargin = 15 * time.Second
)

// Worker returns `worker service`.
func Worker() *cobra.Command {
	return commands(workerName, "worker", nil, func(s *cli.Worker) time.Duration { return s.DrainTimeout })
}

// Server returns `coordinator service`.
func Server() *cobra.Command {
	return commands(serverName, "coordinator serve", []string{"serve"}, func(s *cli.Serve) time.Duration { return s.ShutdownTimeout })
}

// commands manages the service that runs this program with args and the flags of S.
func commands[S any](name, typed string, args []string, timeout func(*S) time.Duration) *cobra.Command {
	installCommand := &cobra.Command{
		Use: "install", Short: "Run `" + typed + "` with these flags, now and whenever the machine starts", PreRunE: actAsUser,
		Long: "Run `" + typed + "` with these flags, now and whenever the machine starts.\n" +
			"It has your cluster, config file and models, and this shell's WEFT_ and HF_ variables.",
	}
	cli.Command(installCommand, func(ctx context.Context, s *S, _ []string) error {
		// A code works once, and a service starts many times.
		for flag, command := range map[string]string{"pair": "coordinator pair CODE", "invite": "coordinator invite"} {
			if installCommand.Flags().Changed(flag) {
				return fmt.Errorf("a service cannot take --%s: run `%s`, and install the service without it", flag, command)
			}
		}
		flags, err := flagsOfInstall(os.Args[1:])
		if err != nil {
			return err
		}
		return install(ctx, name, slices.Concat(args, flags), timeout(s)+stopMargin)
	})
	return cli.Group("service", "Run `"+typed+"` as a service of the system",
		installCommand,
		&cobra.Command{
			Use: "remove", Short: "Stop the service and remove it; your cluster and models stay", Args: cobra.NoArgs, PreRunE: actAsUser,
			RunE: func(cmd *cobra.Command, _ []string) error { return remove(cmd.Context(), name) },
		},
		// The system runs the first of these, and sudo the other two.
		hidden("run", 1, func(cmd *cobra.Command, args []string) error { return run(cmd, name, args[0]) }),
		hidden("register", 3, func(_ *cobra.Command, args []string) error {
			stopTimeout, err := time.ParseDuration(args[2])
			if err != nil {
				return err
			}
			return register(unit{name: name, account: args[0], file: args[1], stopTimeout: stopTimeout})
		}),
		hidden("unregister", 0, func(*cobra.Command, []string) error { return unregister(name) }),
	)
}

func hidden(use string, args int, run func(*cobra.Command, []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Hidden: true, Args: cobra.ExactArgs(args), RunE: run}
}

// flagsOfInstall returns the flags as they were typed.
func flagsOfInstall(args []string) ([]string, error) {
	if len(args) < 2 || args[0] != "service" || args[1] != "install" {
		return nil, errors.New("put the flags after `service install`")
	}
	return args[2:], nil
}

func install(ctx context.Context, name string, args []string, stopTimeout time.Duration) error {
	if err := checkSystem(); err != nil {
		return err
	}
	if installed(name) {
		return fmt.Errorf("%s is installed already: run `service remove` first", name)
	}
	account, err := accountOf(name)
	if err != nil {
		return err
	}
	file, err := commandPath(name)
	if err != nil {
		return err
	}
	if err := saveCommand(file, args); err != nil {
		return err
	}
	u := unit{name: name, account: account, file: file, stopTimeout: stopTimeout}
	if err := asRoot(ctx, func() error { return register(u) }, "register", account, file, stopTimeout.String()); err != nil {
		return errors.Join(err, os.Remove(file))
	}
	_, err = fmt.Printf("%s is running as %s, and starts with the machine.\nIts log: %s\n", name, account, u.log())
	return err
}

func remove(ctx context.Context, name string) error {
	if err := checkSystem(); err != nil {
		return err
	}
	if !installed(name) {
		return fmt.Errorf("%s is not installed", name)
	}
	file, err := commandPath(name)
	if err != nil {
		return err
	}
	if err := asRoot(ctx, func() error { return unregister(name) }, "unregister"); err != nil {
		return err
	}
	if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_, err = fmt.Printf("%s is stopped and removed.\n", name)
	return err
}

// run turns this process into the saved command.
func run(cmd *cobra.Command, name, file string) error {
	c, err := readCommand(file)
	if err != nil {
		return err
	}
	if err := c.enter(); err != nil {
		return err
	}
	// The worker that a server starts for its cluster could take the port first.
	if name == serverName && installed(workerName) && knowsCluster(c.Args) {
		c.Args = append(c.Args, "--no-worker")
	}
	return become(cmd, unit{name: name, file: file}, c.Args)
}

// knowsCluster reports whether `coordinator` with these args would serve from a cluster, and not from this machine alone.
func knowsCluster(args []string) (knows bool) {
	root := &cobra.Command{SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(cli.Command(&cobra.Command{Use: "serve"}, func(_ context.Context, s *cli.Serve, _ []string) error {
		known, err := s.Known()
		knows = err == nil && s.Local == 0 && !known.Key.IsZero()
		return nil
	}))
	root.SetArgs(args)
	_ = root.Execute() // the server will report the same error
	return knows
}
