package devicetest

import (
	"testing"

	"github.com/weft/weft/devices"
)

func TestEveryOpHasACase(t *testing.T) {
	if err := checkCoverage(devices.Info{}, append(scenarios(), largeScenarios()...)); err != nil {
		t.Error(err)
	}
}
