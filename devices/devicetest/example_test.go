package devicetest_test

import (
	"testing"

	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/devices/devicetest"
)

// A device's package needs one test like this.
func ExampleRun() {
	_ = func(t *testing.T) {
		device, err := cpu.New(cpu.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer device.Close()
		devicetest.Run(t, device)
	}
}
