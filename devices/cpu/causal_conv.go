package cpu

import "github.com/weft/weft/graph"

// convChannels is the channels in one unit of work.
const convChannels = 256

type convScratch struct {
	taps, loaded [graph.MaxConvKernel][convChannels]float32
}

// causalConv gives each thread some channels of every row.
type causalConv struct {
	*program
	slots
	out, x, weights, state tensor
}

func compileCausalConv(c *compiler, n *graph.Node) kernel {
	state := c.operand(n, graph.ConvState)
	return &causalConv{c.program, c.slots(n, graph.ConvLoads, state.most(2)), c.tensor(n), c.operand(n, graph.ConvInput), c.operand(n, graph.ConvWeights), state}
}

func (k *causalConv) run() error {
	if err := k.readSlots(k.work); err != nil {
		return err
	}
	taps := float64(k.weights.n[0] * convChannels)
	return k.spread(k, ceilDiv(k.x.n[0], convChannels), taps*(1+elementCost*float64(k.x.rows)))
}

func (k *causalConv) Do(thread, from, to int) {
	for unit := from; unit < to; unit++ {
		k.convolve(k.device.scratch[thread], unit*convChannels, min((unit+1)*convChannels, k.x.n[0]))
	}
}

func (k *causalConv) convolve(s *scratch, from, to int) {
	size, n := k.weights.n[0], to-from
	k.readTaps(&s.conv, from, n)
	var window [graph.MaxConvKernel][]float32 // the inputs that a row sees, oldest first
	for row, load := range k.loads {
		for j := range size - 1 {
			// A loaded input is copied, since a store may overwrite its slot.
			switch loaded := s.conv.loaded[j][:n]; load {
			case graph.LoadPrevious:
				window[j] = window[j+1]
			case graph.LoadZeros:
				clear(loaded)
				window[j] = loaded
			default:
				copy(loaded, k.state.floats(coordinates{i1: j, i2: int(load)})[from:to])
				window[j] = loaded
			}
		}
		window[size-1] = k.x.floats(coordinates{i1: row})[from:to]
		k.weigh(s, k.out.floats(coordinates{i1: row})[from:to], window[:size])
		for j := 0; j < size-1 && k.stores[row] != graph.StoreNone; j++ {
			copy(k.state.floats(coordinates{i1: j, i2: int(k.stores[row])})[from:to], window[j+1])
		}
	}
}

// readTaps transposes the weights of n channels.
func (k *causalConv) readTaps(s *convScratch, from, n int) {
	weights, step := as[float32](k.weights.from(coordinates{i1: from})), k.weights.stride[1]/4
	if k.weights.n[0] == 4 { // the usual size; this is most of the work for one row
		for c := range s.taps[0][:n] {
			w := (*[4]float32)(weights[c*step:])
			s.taps[0][c], s.taps[1][c], s.taps[2][c], s.taps[3][c] = w[0], w[1], w[2], w[3]
		}
		return
	}
	for j := range k.weights.n[0] {
		for c := range n {
			s.taps[j][c] = weights[c*step+j]
		}
	}
}

// weigh sums the inputs times their taps, two at a time.
func (k *causalConv) weigh(s *scratch, dst []float32, window [][]float32) {
	taps, pair := &s.conv.taps, s.block[:len(dst)]
	k.vector.Rotate(dst, window[0], window[1], taps[0][:], taps[1][:])
	for j := 2; j < len(window); j += 2 {
		if j+1 < len(window) {
			k.vector.Rotate(pair, window[j], window[j+1], taps[j][:], taps[j+1][:])
		} else {
			k.vector.Mul(pair, window[j], taps[j][:])
		}
		k.vector.Add(dst, dst, pair)
	}
}
