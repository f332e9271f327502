package llm_test

import (
	"testing"

	"github.com/weft/weft/internal/outside"
)

func TestTheExampleBuildsInAnotherModule(t *testing.T) {
	if out, err := outside.Go(t, "..", "chat", "build", ".").CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
}
