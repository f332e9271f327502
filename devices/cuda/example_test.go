package cuda_test

import (
	"fmt"

	"github.com/weft/weft/devices/cuda"
)

// List the GPUs, or say why there are none.
func Example() {
	n, err := cuda.Count()
	if err != nil {
		fmt.Println(err)
	}
	for index := range n {
		device, err := cuda.Open(index)
		if err != nil {
			fmt.Println(err)
			continue
		}
		info := device.Info()
		fmt.Printf("%s: %s, %d MiB free\n", info.Name, info.Description, info.FreeMemory>>20)
		device.Close()
	}
}
