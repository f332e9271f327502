package worker_test

import (
	"strings"
	"testing"

	"github.com/weft/weft/internal/outside"
)

func TestAnotherModuleCanAddADevice(t *testing.T) {
	out, err := outside.Go(t, "..", "own-device", "test", "-v", ".").CombinedOutput()
	for _, passed := range []string{"TestTheDeviceKeepsTheContract/add", "TestTheDeviceKeepsTheContract/contract/", "TestTheDeviceComputesInACluster"} {
		if err != nil || !strings.Contains(string(out), "--- PASS: "+passed) {
			t.Fatalf("%s did not pass (%v):\n%s", passed, err, out)
		}
	}
}
