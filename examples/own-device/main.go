// Own-device is a worker that offers a device of its own beside weft's. It uses
// only public packages, so it can be copied into another module as a start.
//
//	go run ./examples/own-device
//	coordinator nodes --join 127.0.0.1
package main

import (
	"os"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/worker"
)

func main() {
	os.Exit(worker.Main(func() (devices.Device, error) { return new(abacus), nil }))
}
