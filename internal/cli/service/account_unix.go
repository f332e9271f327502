//go:build unix

package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
)

// sudoer is the user who ran this program with sudo, or empty.
func sudoer() string {
	if os.Getuid() != 0 {
		return ""
	}
	return os.Getenv("SUDO_USER")
}

// actAsUser undoes sudo until asRoot, so that the settings are the user's and not root's.
func actAsUser(*cobra.Command, []string) error {
	if sudoer() == "" {
		return nil
	}
	u, err := user.Lookup(sudoer())
	if err != nil {
		return fmt.Errorf("%w: run this without sudo", err)
	}
	uid, uidErr := strconv.Atoi(u.Uid)
	gid, gidErr := strconv.Atoi(u.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	return errors.Join(os.Setenv("HOME", u.HomeDir), syscall.Setegid(gid), syscall.Seteuid(uid))
}

func accountOf(string) (string, error) {
	if name := sudoer(); name != "" {
		return name, nil
	}
	u, err := user.Current()
	if err != nil {
		return "", err
	}
	return u.Username, nil
}

// asRoot calls do if this process is root's, and otherwise has sudo run the `service` command that does the same.
func asRoot(ctx context.Context, do func() error, args ...string) error {
	if os.Getuid() == 0 {
		uid, gid := os.Geteuid(), os.Getegid()
		if err := errors.Join(syscall.Seteuid(0), syscall.Setegid(os.Getgid())); err != nil {
			return err
		}
		return errors.Join(do(), syscall.Setegid(gid), syscall.Seteuid(uid))
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	sudo := exec.CommandContext(ctx, "sudo", append([]string{program, "service"}, args...)...)
	sudo.Stdin, sudo.Stdout, sudo.Stderr = os.Stdin, os.Stdout, os.Stderr
	switch err := sudo.Run(); {
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("changing the system's services needs root, and there is no sudo: run this as root, with SUDO_USER set to your name")
	case err != nil:
		return fmt.Errorf("sudo: %w", err)
	}
	return nil
}

// grant has nothing to do, since the service runs as the files' owner.
func grant(unit, string) error { return nil }

// become keeps the process's id, so that the system's signals reach the command.
func become(_ *cobra.Command, _ unit, args []string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(program, append([]string{program}, args...), os.Environ())
}
