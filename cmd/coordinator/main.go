// Coordinator runs language models and tensor graphs on a cluster of workers.
package main

import (
	"os"

	"github.com/weft/weft/internal/cli/coordinator"
)

func main() { os.Exit(coordinator.Main()) }
