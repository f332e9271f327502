package graphfile_test

import (
	"fmt"
	"log"

	"github.com/weft/weft/graph/graphfile"
)

func ExampleLoad() {
	g, files, err := graphfile.Load("../../examples/two-workers.yaml")
	if err != nil {
		log.Fatal(err)
	}
	defer files.Close()
	for _, output := range g.Outputs() {
		sum := output.Operands()[0]
		fmt.Println(output.Name(), sum.Op(), sum.Shape(), "on", sum.Pin())
	}
	// Output:
	// first add [3] on #0
	// second add [2] on #1
}
