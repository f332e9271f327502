package main

import "testing"

func TestTheMergedWeightsDoWhatTheAdaptersLearnt(t *testing.T) {
	before, adapted, merged, err := run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if !(adapted <= before/100 && merged <= before/100) {
		t.Errorf("the loss was %g, and is %g with the adapters and %g when merged", before, adapted, merged)
	}
}
