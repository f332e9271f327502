package schedule

import (
	"context"
	"errors"
	"fmt"
	"image"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/nn"
)

// Image is rows of a prompt that an encoder makes, in place of the tokens there.
type Image struct {
	Start int
	Grid  image.Point // of the rows
	Hash  cache.Hash
	// Encode returns the encoder's outputs. It is called when the rows are about to be
	// computed: never if the cache has them, and again for a replay.
	Encode func(ctx context.Context) ([]graph.Data, error)
}

func (r Request) checkImages(network *nn.Network) error {
	if len(r.Images) > 0 && (network.Limits.Images == nil || r.Task != Generate && r.Task != Logits) {
		return errors.New("the network was built without images, or the task takes none")
	}
	end := 0
	for i, m := range r.Images {
		rows, whole := m.Grid.X*m.Grid.Y, network.Limits.Images.Whole
		if m.Start < end || min(m.Grid.X, m.Grid.Y) < 1 || whole > 0 && rows > whole {
			return fmt.Errorf("image %d has %v rows at token %d, which the prompt has no place for", i+1, m.Grid, m.Start)
		}
		if end = m.Start + rows; end >= len(r.Prompt) {
			return errors.New("the prompt ends with an image: add some text after it")
		}
	}
	return nil
}

// images is a sequence's progress with those of its request.
type images struct {
	spans    []nn.ImageSpan
	encoding []bool
	keys     []int32 // the sequence's tokens as the cache knows them
}

func (s *sequence) addImages(whole bool) {
	s.images = images{encoding: make([]bool, len(s.Images)), keys: slices.Clone(s.tokens)}
	for _, m := range s.Images {
		span := nn.ImageSpan{Start: m.Start, Grid: m.Grid}
		cache.SpellImage(s.images.keys[span.Start:span.End()], m.Hash, whole)
		s.images.spans = append(s.images.spans, span)
	}
}

// keys is the tokens by which the cache knows the sequence.
func (s *sequence) keys() []int32 {
	if len(s.Images) == 0 {
		return s.tokens
	}
	s.images.keys = append(s.images.keys, s.tokens[len(s.images.keys):]...)
	return s.images.keys
}

// nextSpan is the index of the first span that has yet to be computed in whole.
func (s *sequence) nextSpan() int {
	i, _ := slices.BinarySearchFunc(s.images.spans, s.state.Len(), func(span nn.ImageSpan, computed int) int { return span.End() - 1 - computed })
	return i
}

// dropOutputs frees the encoder's rows for the spans before one.
func (s *sequence) dropOutputs(before int) {
	for i := range before {
		s.images.spans[i].Outputs = nil
	}
}

// encodeJob asks for one of a sequence's images. The answer goes to encoded.
type encodeJob struct {
	sequence *sequence
	index    int
}

func (c *scheduler) takeEncodeJobs() []encodeJob {
	jobs := c.encodeJobs
	c.encodeJobs = nil
	return jobs
}

// spansAhead keeps the encoder busy while the text model computes, and bounds the rows that wait.
const spansAhead = 2

func (c *scheduler) encodeAhead(s *sequence) {
	next := s.nextSpan()
	for i := next; i < min(next+spansAhead, len(s.Images)); i++ {
		if s.images.spans[i].Outputs == nil && !s.images.encoding[i] {
			s.images.encoding[i], c.encodeJobs = true, append(c.encodeJobs, encodeJob{s, i})
		}
	}
}

func (c *scheduler) encoded(job encodeJob, outputs []graph.Data, err error) {
	s := job.sequence
	if s.images.encoding[job.index] = false; err != nil {
		c.end(s, nil, err)
	} else if slices.Contains(c.running, s) {
		s.images.spans[job.index].Outputs = outputs
	}
}

// waitsForEncoder reports whether s can do nothing until an image has been encoded.
func (s *sequence) waitsForEncoder() bool {
	next := s.images.spans[s.nextSpan():]
	return len(next) > 0 && next[0].Start <= s.state.Len() && next[0].Outputs == nil
}

// atWholeSpan reports whether s's next rows must all be in one run.
func (c *scheduler) atWholeSpan(s *sequence) bool {
	next := s.images.spans[s.nextSpan():]
	return len(next) > 0 && next[0].Start == s.state.Len() && c.limits.Images.Whole > 0
}

// cutAtImages returns how many tokens s may add to a run in place of n. They stop before
// a span that is not encoded, and never inside one that must be whole: that waits for
// the next run or, if it comes first, takes more than its share of this one.
func (c *scheduler) cutAtImages(s *sequence, n int) int {
	from := s.state.Len()
	for _, span := range s.images.spans[s.nextSpan():] {
		switch cut := c.limits.Images.Whole > 0 && span.End() > from+n; {
		case span.Start >= from+n:
			return n
		case span.Outputs == nil || cut && span.Start > from:
			return max(span.Start-from, 0)
		case cut:
			return span.End() - from
		}
	}
	return n
}
