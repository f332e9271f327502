package main

import (
	"math"
	"slices"
	"testing"
)

func TestItFindsTheAxesThatTheCloudWasMadeAlong(t *testing.T) {
	found, variances, err := run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	got := slices.Concat(found, []float32{variances[0] / 9, variances[1] / 4})
	for i, want := range []float64{0.6, 0.8, 0, 0, 0, 0, 0.8, -0.6, 1, 1} {
		if !(math.Abs(float64(got[i])-want) < 0.03) {
			t.Fatalf("got the variances %v along %v", variances, found)
		}
	}
}
