package runner

import (
	"errors"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/split"
)

// hollowMixture has about 20 GiB of weights, and a draft head of half a GiB.
func hollowMixture(t *testing.T) string {
	if runtime.GOOS == "windows" {
		t.Skip("the model's file would not be sparse")
	}
	spec, err := synth.Preset("qwen3.5-35b-a3b", "Q4_K_M")
	check(t, err)
	path := filepath.Join(t.TempDir(), "m.gguf")
	spec.Merges, spec.DraftHead = 0, true
	check(t, spec.WriteHollow(path))
	return path
}

func openRunner(t *testing.T, path string, opts Options) *Runner {
	m, err := models.Open(path, models.Options{})
	check(t, err)
	r, err := New(m, opts)
	check(t, err)
	t.Cleanup(r.Close)
	return r
}

func TestAModelGivesUpItsDraftHeadThenItsContextAndOnlyThenPagesItsExperts(t *testing.T) {
	path := hollowMixture(t)
	for name, c := range map[string]struct {
		devices           table
		head, paged, fits bool
	}{
		"room for all":              {table{device("a", "cpu", 32)}, true, false, true},
		"two machines":              {table{device("a", "cpu", 13), device("b", "cpu", 13)}, true, false, true},
		"no room for the head":      {table{device("a", "cpu", 20.4)}, false, false, true},
		"the head would need a hop": {table{device("a", "cpu", 20.9), device("b", "cpu", 8)}, false, false, true},
		"two thirds":                {table{device("a", "cpu", 14)}, false, true, true},
		"two thirds on two":         {table{device("a", "cpu", 7), device("b", "cpu", 7)}, false, true, true},
		"far too little":            {table{device("a", "cpu", 5)}, false, false, false},
	} {
		r := openRunner(t, path, Options{Limits: nn.Limits{Drafts: 1}})
		check(t, r.Fit(t.Context(), c.devices))
		plan, err := c.devices.Plan(t.Context(), r.Network.Graph)
		if l := r.Network.Limits; l.DraftHead != c.head || (l.ExpertsKept > 0) != c.paged || (err == nil) != c.fits {
			t.Errorf("%s: chose %+v, whose plan has the error %v", name, l, err)
		} else if c.paged && (l.ExpertsKept < 50 || l.Context != ampleContext || plan.Parts[0].DiskBytes == 0) {
			t.Errorf("%s: chose %+v, with %d bytes on the first disk", name, l, plan.Parts[0].DiskBytes)
		}
	}
}

func TestOtherModelsMakeWayBeforeExpertsArePaged(t *testing.T) {
	r := openRunner(t, hollowMixture(t), Options{Crowded: func() bool { return true }})
	short, ok := errors.AsType[*split.FitError](r.Fit(t.Context(), table{device("a", "cpu", 14)}))
	if !ok || short.Need > 14<<30 || r.Network.Limits.ExpertsKept != 0 {
		t.Errorf("got %v, and the limits %+v", short, r.Network.Limits)
	}
}

func TestAMixtureNeedsRoomForAQuarterOfItsExpertsToBeWorthADownload(t *testing.T) {
	bytes, err := LeastWeightBytes(openRunner(t, hollowMixture(t), Options{}).Model)
	if err != nil || bytes < 5<<30 || bytes > 7<<30 {
		t.Errorf("got %d bytes, and the error %v", bytes, err)
	}
}
