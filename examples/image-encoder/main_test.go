package main

import (
	"slices"
	"testing"
)

func TestTheEncoderLearnsToTellStripesApart(t *testing.T) {
	losses, err := run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if slices.Max(losses[len(losses)-10:]) > 0.1 {
		t.Errorf("a guess has a loss of 1.39, and the last ten should be below 0.1: %v", losses)
	}
}
