// Package server runs ggml's stock rpc-server for a worker: one process for each
// device, with one connection. docs/reference/ggml-device.md is its manual.
package server

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const howToGet = "take it from a release of llama.cpp for this machine's GPU (https://github.com/ggml-org/llama.cpp/releases), " +
	"or build llama.cpp with -DGGML_RPC=ON; then put its folder on PATH, or name the program with --ggml-server"

// Program is the absolute path of an rpc-server.
type Program string

// Find returns the program that setting names, or else the one on the path.
func Find(setting string) (Program, error) {
	path, err := exec.LookPath(setting)
	switch {
	case setting == "":
		if path, err = exec.LookPath("ggml-rpc-server"); err != nil {
			path, err = exec.LookPath("rpc-server") // its name in older releases
		}
		if err != nil {
			return "", fmt.Errorf("neither ggml-rpc-server nor rpc-server is on PATH: %s", howToGet)
		}
	case err != nil:
		return "", fmt.Errorf("--ggml-server must name the program ggml-rpc-server (%w): %s", err, howToGet)
	}
	path, err = filepath.Abs(path)
	return Program(path), err
}

// command describes a run of the program.
func (p Program) command(args ...string) *exec.Cmd {
	cmd := guarded(string(p), args)
	// ggml loads any back end that it finds in its working folder.
	cmd.Dir = filepath.Dir(string(p))
	// Without this, ggml attaches a debugger to itself when it aborts.
	cmd.Env = append(withoutOwn(os.Environ()), "GGML_NO_BACKTRACE=1")
	return cmd
}

// withoutOwn drops weft's variables, which may hold secrets.
func withoutOwn(env []string) []string {
	return slices.DeleteFunc(env, func(v string) bool {
		return strings.HasPrefix(strings.TrimPrefix(v, "_"), "WEFT_") || strings.HasPrefix(v, "HF_TOKEN=")
	})
}
