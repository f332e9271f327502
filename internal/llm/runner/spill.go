package runner

import (
	"crypto/sha256"
	"fmt"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/llm/schedule"
)

// spillOf says where the engine of a program keeps prefixes. Only one on a cluster keeps any.
func (r *Runner) spillOf(program schedule.Program) schedule.Spill {
	p, onCluster := program.(*cluster.Program)
	switch {
	case !onCluster:
		return schedule.Spill{}
	case r.EncoderProgram != nil:
		return schedule.Spill{Store: r.opts.Prefixes, State: stateWithImages{p, r}}
	}
	return schedule.Spill{Store: r.opts.Prefixes, State: p}
}

// stateWithImages depends on the image encoder too, since the cache knows an image by its file.
type stateWithImages struct {
	*cluster.Program
	runner *Runner
}

func (s stateWithImages) Fingerprint() ([sha256.Size]byte, error) {
	text, err := s.Program.Fingerprint()
	if err != nil {
		return text, err
	}
	encoder, err := s.runner.EncoderProgram.Fingerprint()
	return sha256.Sum256(fmt.Append(nil, text, encoder, s.runner.encoder.Preprocessing(), s.runner.encoder.Images)), err
}
