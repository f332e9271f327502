package main

import (
	"testing"

	"github.com/weft/weft/graph"
)

func TestBothTypesAreTimedOnTheSameProduct(t *testing.T) {
	results, err := run(t.Context(), 256, 2)
	if err != nil || len(results) != 2*len(batches) {
		t.Fatalf("got %d results and the error %v", len(results), err)
	}
	for i, r := range results[len(batches):] {
		if d := difference(r.product, results[i].product); r.weights != graph.Q4_0 || !(d > 0.01 && d < 0.1) {
			t.Errorf("%s × %d rows is %g from F32, and rounding to four bits gives about 0.07", r.weights, r.rows, d)
		}
	}
}
