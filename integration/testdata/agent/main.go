//go:build linux

// Agent does for the tests what a shell would, in an image that has none.
//
//	agent                     waits, to keep the container up
//	agent run ID PROGRAM...   becomes PROGRAM, and is known as ID
//	agent signal ID NUMBER    signals it
package main

import (
	"errors"
	"log"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 0:
		time.Sleep(time.Hour)
	case args[0] == "run":
		err = run(args[1], args[2:])
	case args[0] == "signal":
		err = signal(args[1], args[2])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(id string, args []string) error {
	path, err := exec.LookPath(args[0])
	if err = errors.Join(err, os.WriteFile("/pid-"+id, []byte(strconv.Itoa(os.Getpid())), 0o644)); err != nil {
		return err
	}
	return syscall.Exec(path, args, os.Environ())
}

func signal(id, number string) error {
	text, err := os.ReadFile("/pid-" + id)
	pid, badID := strconv.Atoi(string(text))
	sig, badNumber := strconv.Atoi(number)
	if err = errors.Join(err, badID, badNumber); err != nil {
		return err
	}
	return syscall.Kill(pid, syscall.Signal(sig))
}
