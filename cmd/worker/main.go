// Worker offers this machine's processors and memory to a cluster.
package main

import (
	"os"

	"github.com/weft/weft/internal/cli/daemon"
)

func main() { os.Exit(daemon.Main()) }
