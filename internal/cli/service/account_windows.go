package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	system "github.com/kardianos/service"
	"github.com/spf13/cobra"
	"golang.org/x/sys/windows"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/hub"
)

// actAsUser has nothing to undo: an elevated terminal keeps its user.
func actAsUser(*cobra.Command, []string) error { return nil }

// accountOf is the service's virtual account, which needs no password and has few rights.
func accountOf(name string) (string, error) { return `NT SERVICE\` + name, nil }

func asRoot(_ context.Context, do func() error, _ ...string) error {
	if !windows.GetCurrentProcessToken().IsElevated() {
		return errors.New("changing the system's services needs an administrator: open the terminal with \"Run as administrator\"")
	}
	return do()
}

// grant opens the program and the user's folders for weft to the service's account, and no other file.
func grant(u unit, program string) error {
	models, err := hub.FromEnv()
	if err != nil {
		return err
	}
	rights := map[string]string{program: "RX"}
	for _, dir := range []string{filepath.Dir(u.file), cli.Cache{}.Dir(), models.CacheDir()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		rights[dir] = "(OI)(CI)M"
	}
	for path, right := range rights {
		if output, err := exec.Command("icacls", path, "/grant", u.account+":"+right).CombinedOutput(); err != nil {
			return fmt.Errorf("opening %s to %s: %w: %s", path, u.account, err, output)
		}
	}
	return nil
}

// become runs the command in this process, which must go on answering the service manager.
func become(cmd *cobra.Command, u unit, args []string) error {
	log, err := os.OpenFile(u.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	os.Stdout, os.Stderr = log, log
	root := cmd.Root()
	root.SetArgs(append([]string{}, args...)) // nil would stand for this process's own
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	p := &program{stop: stop, done: make(chan struct{}), run: func() {
		if err := root.ExecuteContext(ctx); ctx.Err() == nil {
			fmt.Fprintln(log, err)
			os.Exit(1) // the manager restarts only a service that exits unasked
		}
	}}
	s, err := system.New(p, &system.Config{Name: u.name})
	if err != nil {
		return err
	}
	return s.Run()
}

// program is a command as the service manager sees it.
type program struct {
	run, stop func()
	done      chan struct{}
}

func (p *program) Start(system.Service) error {
	go func() {
		defer close(p.done)
		p.run()
	}()
	return nil
}

func (p *program) Stop(system.Service) error {
	p.stop()
	<-p.done
	return nil
}
