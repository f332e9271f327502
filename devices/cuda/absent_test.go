//go:build !cuda

package cuda

import (
	"errors"
	"strings"
	"testing"
)

func TestTheDefaultBuildSaysHowToGetCUDA(t *testing.T) {
	_, counting := Count()
	_, opening := Open(0)
	for _, err := range []error{counting, opening} {
		if !errors.Is(err, ErrNotBuilt) || !strings.Contains(err.Error(), "-tags cuda") {
			t.Errorf("got %v", err)
		}
	}
}
