package matmul

import (
	"fmt"
	"testing"
	"time"

	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

func TestEachPatternOfReadingAndATrialGiveTheSameBits(t *testing.T) {
	eachKernel(t, func(t *testing.T, level tier.Tier, typ graph.Type) {
		for _, tiles := range []int{2, 5, 7, 9} {
			cols := minStreamBytes / RowStep / int(typ.BlockBytes()) * int(typ.BlockLen()) // about a stream in each tile
			p := newProblem(level, typ, cols+9, tiles*RowStep+1, 1+tiles%4/3*4)
			k, w := p.weights(true)
			want := p.solve(false)
			for _, lead := range []int{-decisiveLead, 0, decisiveLead} {
				got := make([]float32, len(want))
				k.Multiply(got, w.Rows, w, 0, w.Rows, p.input(), &Scratch{tuner: tuner{lead: lead}})
				checkSame(t, fmt.Sprint("product at a lead of ", lead), got, want)
			}
		}
	})
}

func TestTheTunerFollowsTheFasterPatternWithFewTrials(t *testing.T) {
	var tuned tuner
	for _, faster := range []pattern{sequential, scattered} {
		const calls = 40 * trialPeriod
		var firsts [2]int
		for range calls {
			if first, due := tuned.trial(); due {
				times := [2]time.Duration{3, 3}
				times[faster] = 2
				firsts[first]++
				tuned.record(times)
			}
		}
		if trials := firsts[0] + firsts[1]; tuned.best() != faster || trials > calls/50 || min(firsts[0], firsts[1]) < trials/3 {
			t.Errorf("with %d the faster, it chose %d, and each went first in %v of %d calls", faster, tuned.best(), firsts, calls)
		}
	}
}
