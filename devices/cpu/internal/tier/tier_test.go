package tier

import (
	"slices"
	"strings"
	"testing"
)

func TestANameBeatsTheVariableWhichBeatsTheBest(t *testing.T) {
	for _, c := range []struct {
		name, variable string
		want           Tier
	}{{"", "", Best()}, {"", " Generic", Generic}, {"generic", "sse", Generic}} {
		t.Setenv(Variable, c.variable)
		if got, err := Select(c.name); got != c.want || err != nil {
			t.Errorf("%+v: got %s and the error %v", c, got, err)
		}
	}
}

func TestATierThatCannotRunIsRefused(t *testing.T) {
	for i, name := range append(slices.Clone(names), "sse") {
		if slices.Contains(supported(true), Tier(i)) {
			continue
		}
		t.Setenv(Variable, name)
		if _, err := Select(""); err == nil || !strings.Contains(err.Error(), "WEFT_CPU is") {
			t.Errorf("%s: got the error %v", name, err)
		}
	}
}
