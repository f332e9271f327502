//go:build !linux

package local

import "os/exec"

// dieWithParent has nothing to add to the closing of the child's pipe.
func dieWithParent(*exec.Cmd) {}
