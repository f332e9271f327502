//go:build !linux

package server

import (
	"context"
	"errors"
	"os/exec"
)

// RunShim has nothing to do where there are no network namespaces.
func RunShim() {}

func inNamespace(context.Context, func(port uint16) *exec.Cmd) (starting, error) {
	return starting{}, errors.ErrUnsupported
}

func forbidCoreDump(int) {}

func loadedCode(int) []string { return nil }
