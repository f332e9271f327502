package coordinator

import (
	"slices"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/api"
)

func TestATransferThatFailsLeavesTheListAndTheOthersStay(t *testing.T) {
	b := new(bars)
	b.retire()
	b.load(cluster.Progress{Worker: "attic", Total: 9})
	b.load(cluster.Progress{Worker: "desk", Total: 9})
	b.set("downloading m", 0, 9)
	b.load(cluster.Progress{Worker: "attic", Total: 9, Failed: true})
	b.drop("downloading m")
	b.finish()
	if got, want := b.transfers(), []api.Transfer{{Name: "desk", Total: 9}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
