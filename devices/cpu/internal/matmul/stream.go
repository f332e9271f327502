package matmul

import "time"

// pattern is a way to read weights from memory. It changes no bit of a result.
type pattern int

const (
	// scattered reads several distant places in turns, and leaves most prefetching to the
	// hardware. It is the faster on Zen 3.
	scattered pattern = iota
	// sequential reads one place, and prefetches far ahead. It is the faster on Zen 5, by more than half.
	sequential
)

const (
	maxStreams = 4
	// A stream shorter than this ends before the hardware's prefetcher pays off.
	minStreamBytes = 16 << 10
)

// streams is how many places to read, for so many bytes of weights and rows of activations.
func (how pattern) streams(bytes, rows int) int {
	most := maxStreams
	if how == sequential {
		most = 1
	} else if rows > 1 {
		most = 2
	}
	return min(max(bytes/minStreamBytes, 1), most)
}

// ahead is the distance in bytes at which a kernel prefetches each of its tiles.
func (how pattern) ahead(tiles, rows int) int {
	switch {
	case how == sequential:
		return 8192
	case rows > 2:
		return 2048 // these kernels are slow enough to need no help from the hardware
	}
	return 256 * (maxStreams + 1 - tiles)
}

// tuner finds the pattern that suits a thread's processor, by timing both on the two halves
// of real products. No list of processors could, and a probe would cost time and memory.
type tuner struct {
	lead  int // of sequential, in trials won
	calls int
}

const (
	minTrialBytes = 128 << 10
	// Every long product is a trial until one pattern has this lead, and then one in trialPeriod.
	// That is odd, so that the patterns still take turns at going first.
	decisiveLead = 8
	trialPeriod  = 127
)

func (t *tuner) best() pattern {
	if t.lead > 0 {
		return sequential
	}
	return scattered
}

// trial reports whether to time the next long product, and which pattern goes first.
func (t *tuner) trial() (first pattern, due bool) {
	t.calls++
	return pattern(t.calls % 2), max(t.lead, -t.lead) < decisiveLead || t.calls%trialPeriod == 0
}

func (t *tuner) record(times [2]time.Duration) {
	const mostLead = 2 * decisiveLead // so that a stray result starts no more trials
	if times[sequential] < times[scattered] {
		t.lead = min(t.lead+1, mostLead)
	} else {
		t.lead = max(t.lead-1, -mostLead)
	}
}

// stream serves small batches, which wait for memory.
func (p *product) stream(from, to int) {
	t, half := &p.scratch.tuner, (to-from)/(2*RowStep)*RowStep
	if 2*half*p.w.Stride >= minTrialBytes {
		if first, due := t.trial(); due {
			var times [2]time.Duration
			for _, how := range [...]pattern{first, 1 - first} {
				began := time.Now()
				p.streamTiles(how, from, from+half)
				times[how], from = time.Since(began), from+half
			}
			t.record(times)
		}
	}
	p.streamTiles(t.best(), from, to)
}

// streamTiles cuts the range into streams, and takes the next tile of each together.
func (p *product) streamTiles(how pattern, from, to int) {
	streams := how.streams((to-from)*p.w.Stride, p.x.Rows)
	apart := roundUp((to-from+streams-1)/streams, RowStep)
	blocks, length := p.w.Cols/p.blockLen(), p.stretchBlocks(true)
	for row := from; row < from+apart; row += RowStep {
		for first := 0; first < blocks; first += length {
			weights := &p.w.Data[row*p.w.Stride+first*p.blockBytes()*RowStep]
			s := stretch{first, min(length, blocks-first)}
			p.multiplyDirectly(how, p.out[row:], p.outStride, 0, weights, s, (to-row+apart-1)/apart, apart)
		}
	}
}
