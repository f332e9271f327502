//go:build cuda

package cuda

import (
	"errors"
	"slices"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices/cuda/internal/driver"
)

const (
	// With drafts, one answer's steps have many sizes: their rows, and those that a draft head continues.
	keptReplays = 32
	// Recording more steps than this would hold the thread for too long.
	mostRecordedSteps = 8192
)

// replays remembers a stage's latest parameter values. Values that come a second
// time, as decoding's do, are recorded as a CUDA graph and replayed from then on.
type replays []replay

type replay struct {
	params    []int64
	recording *driver.Recording
}

// run puts the stage's work on the stream. It runs on the thread.
func (r *replays) run(params []int64, stream cu.Stream, steps int, enqueue func() error) error {
	if steps > mostRecordedSteps {
		return enqueue()
	}
	i := slices.IndexFunc(*r, func(known replay) bool { return slices.Equal(known.params, params) })
	if i < 0 {
		var err error
		if len(*r) == keptReplays {
			err, *r = (*r)[:1].free(), slices.Delete(*r, 0, 1)
		}
		*r = append(*r, replay{params: slices.Clone(params)})
		return errors.Join(err, enqueue())
	}
	known := (*r)[i]
	if known.recording == nil {
		var err error
		if known.recording, err = driver.Record(stream, enqueue); errors.Is(err, cu.OutOfMemory) {
			return enqueue() // a recording's memory is not reserved, and a run does not need it
		} else if err != nil {
			return err
		}
	}
	*r = append(slices.Delete(*r, i, i+1), known)
	return launchError("a recorded run", known.recording.Replay(stream))
}

func (r replays) free() (err error) {
	for _, known := range r {
		if known.recording != nil {
			err = errors.Join(err, known.recording.Free())
		}
	}
	return err
}
