//go:build cuda && linux && amd64

// With runs a command on the stand-in for libcuda:
//
//	go run -tags cuda ./devices/cuda/internal/standin/with "arch=86 devices=2" COMMAND...
package main

import (
	"errors"
	"log"
	"os"
	"os/exec"

	"github.com/weft/weft/devices/cuda/internal/standin"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) < 2 {
		return errors.New("usage: with SETTINGS COMMAND [ARGUMENTS]")
	}
	modules, err := standin.Shipped()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "standin")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := standin.Build(dir, modules); err != nil {
		return err
	}
	command := exec.Command(args[1], args[2:]...)
	command.Env = standin.Environ(dir, args[0])
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	return command.Run()
}
