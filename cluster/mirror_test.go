package cluster_test

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/split"
)

const (
	shelfBlocks = 4
	shelfWidth  = 3 << 18 // floats, so that a block is copied in three pieces
	shelfBytes  = shelfBlocks * shelfWidth * 4
)

// tappedDevice calls a hook before each read of a buffer from outside a run.
type tappedDevice struct {
	devices.Device
	onRead *atomic.Pointer[func() error]
}

type tappedBuffer struct {
	devices.Buffer
	onRead *atomic.Pointer[func() error]
}

func (d tappedDevice) Alloc(size int64) (devices.Buffer, error) {
	b, err := d.Device.Alloc(size)
	return tappedBuffer{b, d.onRead}, err
}

func (d tappedDevice) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	plain := map[string]devices.Placement{}
	for name, at := range placed {
		plain[name] = devices.Placement{Buffer: at.Buffer.(tappedBuffer).Buffer, Offset: at.Offset}
	}
	return d.Device.Prepare(g, plain)
}

func (b tappedBuffer) ReadAt(p []byte, offset int64) (int, error) {
	if hook := b.onRead.Load(); hook != nil {
		if err := (*hook)(); err != nil {
			return 0, err
		}
	}
	return b.Buffer.ReadAt(p, offset)
}

// shelf is a mirrored program that fills one block of its state with a value.
type shelf struct {
	t       *testing.T
	cluster *cluster.Cluster
	program *cluster.Program
	mirror  *cluster.Mirror
	workers []*worker.Worker
	onRead  atomic.Pointer[func() error]
}

func shelfGraph() *graph.Graph {
	b := graph.NewBuilder()
	state := b.State("shelf", graph.F32, shelfWidth, shelfBlocks).SetRows(b.Input("row", graph.F32, shelfWidth, 1), b.Input("block", graph.I32, 1))
	b.Output("first", state.Slice(0, 0, 1).Copy(graph.F32))
	return must(b.Build())
}

// newShelf starts a worker for each config. The first has the most memory, and so the state.
func newShelf(t *testing.T, configs ...worker.Config) *shelf {
	s := &shelf{t: t}
	var workers []testWorker
	for i, cfg := range configs {
		cfg.Name, cfg.Listen, cfg.Private, cfg.LeaseTimeout = "w"+strconv.Itoa(i), "127.0.0.1:0", true, patience
		cfg.Devices = []worker.Opener{func() (devices.Device, error) {
			d, err := cpu.New(cpu.Options{Threads: 1})
			return tappedDevice{d, &s.onRead}, err
		}}
		w := must(worker.Start(t.Context(), cfg))
		t.Cleanup(func() { _ = w.Close() })
		s.workers, workers = append(s.workers, w), append(workers, testWorker{Worker: w})
	}
	s.cluster = joinWith(t, cluster.Config{Parallel: split.Layers}, workers...)
	s.program = must(s.cluster.Compile(t.Context(), shelfGraph()))
	t.Cleanup(func() { _ = s.program.Close() })
	if home := s.program.Plan().Parts[0].Device.Worker; home != "w0" {
		t.Fatalf("the state is on %s", home)
	}
	s.mirror = must(s.program.Mirror(t.Context(), []cluster.Pool{{Tensors: []string{"shelf"}, Blocks: shelfBlocks}}))
	return s
}

// withMemory gives each worker so many times the state's size.
func withMemory(shelves ...float64) (configs []worker.Config) {
	for _, count := range shelves {
		configs = append(configs, worker.Config{Memory: int64(count * shelfBytes)})
	}
	return configs
}

func blocks(indices ...int32) (list []cluster.Block) {
	for _, i := range indices {
		list = append(list, cluster.Block{Index: i})
	}
	return list
}

func (s *shelf) fill(block int32, value float32) error {
	inputs := cluster.Inputs{"row": graph.Floats(slices.Repeat([]float32{value}, shelfWidth), shelfWidth, 1), "block": graph.Ints([]int32{block})}
	_, err := s.mirror.Start(s.t.Context(), inputs, blocks(block)).Wait()
	return err
}

func (s *shelf) set(block int32, value float32) {
	s.t.Helper()
	if err := s.fill(block, value); err != nil {
		s.t.Fatal(err)
	}
}

func (s *shelf) until(what string, done func() bool) {
	s.t.Helper()
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			s.t.Fatal("waited in vain until ", what)
		}
	}
}

func (s *shelf) copy(indices ...int32) {
	s.t.Helper()
	s.until("the blocks are mirrored", func() bool {
		behind, mirrored := s.mirror.Want(blocks(indices...))
		return mirrored && len(behind) == 0
	})
	s.mirror.Want(nil)
}

// wantAfterLoss has a run on the last block find the loss. Then the blocks that are
// not in kept must be reported lost, and the others must hold their values.
func (s *shelf) wantAfterLoss(kept map[int32]float32, lost ...int32) {
	s.t.Helper()
	for range 2 { // the news stands until it is taken
		if err := s.fill(shelfBlocks-1, 0); !errors.Is(err, graph.ErrStateLost) {
			s.t.Fatalf("got %v, want the loss", err)
		}
	}
	got := s.mirror.TakeLost()
	if slices.SortFunc(got, func(a, b cluster.Block) int { return int(a.Index - b.Index) }); !slices.Equal(got, blocks(append(lost, shelfBlocks-1)...)) {
		s.t.Errorf("lost %v, want %v and the last", got, lost)
	}
	for block, value := range kept {
		data := make([]byte, 4*shelfWidth)
		if err := s.program.ReadState(s.t.Context(), rangeOf(block), data); err != nil {
			s.t.Fatal(err)
		}
		if !slices.Equal(data, blockOfValue(value)) {
			s.t.Errorf("block %d does not hold %g", block, value)
		}
	}
	s.set(shelfBlocks-1, 0)
}

func rangeOf(block int32) []graph.StateRange {
	return []graph.StateRange{{Name: "shelf", Offset: int64(block) * 4 * shelfWidth, Size: 4 * shelfWidth}}
}

func blockOfValue(value float32) []byte {
	return graph.Floats(slices.Repeat([]float32{value}, shelfWidth)).Bytes
}

// holdSecondRead stops the next copy half way through a block, until it is let go.
func (s *shelf) holdSecondRead() (reached <-chan struct{}, letGo func()) {
	arrived, release := make(chan struct{}), make(chan struct{})
	var reads atomic.Int64
	s.onRead.Store(new(func() error { //nolint:unparam // another hook fails
		if reads.Add(1) == 2 {
			close(arrived)
			<-release
		}
		return nil
	}))
	letGo = sync.OnceFunc(func() { close(release) })
	s.t.Cleanup(letGo)
	return arrived, letGo
}

func TestOnlyBlocksWhoseMirrorIsCurrentSurviveALoss(t *testing.T) {
	s := newShelf(t, withMemory(4, 2)...) // the spare has no room for the state beside its mirror
	s.set(0, 1)
	s.set(1, 2)
	s.set(2, 3)
	s.copy(0, 1, 2)
	s.set(1, 4)
	if err := s.program.WriteState(t.Context(), rangeOf(2), blockOfValue(5)); err != nil {
		t.Fatal(err)
	}
	_ = s.workers[0].Close()
	s.wantAfterLoss(map[int32]float32{0: 1}, 1, 2)
}

func TestACopyThatALossCutsShortIsNotUsed(t *testing.T) {
	s := newShelf(t, withMemory(4, 3)...)
	s.set(0, 1)
	s.set(1, 2)
	s.copy(0, 1)
	s.set(1, 3)
	reached, letGo := s.holdSecondRead()
	s.mirror.Want(blocks(1))
	<-reached
	var closing sync.WaitGroup
	closing.Go(func() { _ = s.workers[0].Close() })
	s.until("the loss is seen", func() bool { down, _ := s.program.Interrupted(); return down })
	letGo()
	closing.Wait()
	s.wantAfterLoss(map[int32]float32{0: 1}, 1)
}

func TestACopyThatARunOvertakesIsMadeAgain(t *testing.T) {
	s := newShelf(t, withMemory(4, 3)...)
	s.set(0, 1)
	reached, letGo := s.holdSecondRead()
	s.mirror.Want(blocks(0))
	<-reached
	s.set(0, 2)
	letGo()
	s.copy(0)
	_ = s.workers[0].Close()
	s.wantAfterLoss(map[int32]float32{0: 2})
}

func TestAMirrorThatIsLostOrLeavesIsMadeElsewhere(t *testing.T) {
	s := newShelf(t, withMemory(5, 4, 3, 2)...)
	s.set(0, 1)
	s.copy(0)
	_ = s.workers[1].Close()
	s.until("w2 has the mirror", func() bool { return s.workers[2].Stats().Buffers == 1 })
	s.workers[2].Drain(t.Context())
	s.copy(0)
	s.set(1, 2) // neither was a loss of state
	_ = s.workers[0].Close()
	s.wantAfterLoss(map[int32]float32{0: 1}, 1)
}

func TestAllStateIsLostWithAWorkerAndItsMirror(t *testing.T) {
	s := newShelf(t, withMemory(4, 3, 2)...)
	s.set(0, 1)
	s.set(1, 2)
	s.copy(0, 1)
	_, _ = s.workers[0].Close(), s.workers[1].Close()
	s.wantAfterLoss(nil, 0, 1)
}

func TestAMirrorGivesWayToAnotherProgramAndComesBack(t *testing.T) {
	s := newShelf(t, withMemory(2, 1.9)...)
	if got := mirrorBytes(s.program); got != shelfBytes || s.workers[1].Stats().Buffers != 1 {
		t.Fatalf("the mirror has %d bytes at load", got)
	}
	s.set(0, 1)
	other := must(s.cluster.Compile(t.Context(), shelfGraph()))
	if got := mirrorBytes(s.program); got != 0 {
		t.Errorf("the mirror still has %d bytes", got)
	}
	_ = other.Close()
	s.copy(0)
	_ = s.program.Close()
	if held := s.workers[0].Stats().Buffers + s.workers[1].Stats().Buffers; held != 0 {
		t.Errorf("%d buffers are left", held)
	}
}

func TestAMirrorPassesThroughTheCoordinatorOnceADirectCopyHasFailed(t *testing.T) {
	s := newShelf(t, withMemory(4, 3)...)
	s.set(0, 1)
	var reads atomic.Int64
	s.onRead.Store(new(func() error {
		if reads.Add(1) == 2 {
			return errors.New("the link breaks")
		}
		return nil
	}))
	s.copy(0)
	_ = s.workers[0].Close()
	s.wantAfterLoss(map[int32]float32{0: 1})
}

func TestAMirroredProgramRefusesRunsThatItCannotAccountFor(t *testing.T) {
	s := newShelf(t, withMemory(4, 3)...)
	if _, err := s.program.Run(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "Mirror.Start") {
		t.Errorf("a plain run gave %v", err)
	}
	if err := s.fill(shelfBlocks, 0); err == nil || !strings.Contains(err.Error(), "no block 4") {
		t.Errorf("a block out of range gave %v", err)
	}
	if _, err := s.program.Mirror(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "in no pool") {
		t.Errorf("no pools gave %v", err)
	}
}

func TestPlanMirrorsSaysWhereAMirrorGoesOrWhyThereIsNone(t *testing.T) {
	for want, memory := range map[string][]float64{"w2": {9, 2, 3}, "no other worker has room": {9, 0.9}, "there is only one worker": {9}} {
		s := newShelf(t, withMemory(memory...)...)
		reserved := mirrorBytes(s.program)
		_ = s.program.Close()
		sites := must(s.cluster.PlanMirrors(t.Context(), must(s.cluster.Plan(t.Context(), shelfGraph()))))
		if len(sites) != 1 || sites[0].Missing+sites[0].On.Worker != want || sites[0].Bytes != shelfBytes || (reserved > 0) != (sites[0].Missing == "") {
			t.Errorf("got %+v and %d bytes reserved, want %q", sites, reserved, want)
		}
	}
}

func mirrorBytes(p *cluster.Program) (total int64) {
	for _, share := range p.MirrorShares() {
		total += share.Bytes
	}
	return total
}
