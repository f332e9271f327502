package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/split"
)

// meddler is called before each thing that a device is asked to do, and may fail it.
type meddler func(step string) error

type meddledDevice struct {
	devices.Device
	meddle meddler
}

type meddledBuffer struct {
	devices.Buffer
	meddle meddler
}

func (d meddledDevice) Alloc(size int64) (devices.Buffer, error) {
	if err := d.meddle("alloc"); err != nil {
		return nil, err
	}
	b, err := d.Device.Alloc(size)
	return meddledBuffer{b, d.meddle}, err
}

func (b meddledBuffer) WriteAt(p []byte, offset int64) (int, error) {
	if err := b.meddle("write"); err != nil {
		return 0, err
	}
	return b.Buffer.WriteAt(p, offset)
}

func (d meddledDevice) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	if err := d.meddle("prepare"); err != nil {
		return nil, err
	}
	own := map[string]devices.Placement{}
	for name, at := range placed {
		own[name] = devices.Placement{Buffer: at.Buffer.(meddledBuffer).Buffer, Offset: at.Offset}
	}
	return d.Device.Prepare(g, own)
}

func startMeddled(t *testing.T, address string, index int, meddle meddler) testWorker {
	t.Helper()
	open := func() (devices.Device, error) {
		d, err := cpu.New(cpu.Options{Threads: 1})
		return meddledDevice{d, meddle}, err
	}
	w := must(worker.Start(t.Context(), worker.Config{
		Name: "w" + strconv.Itoa(index), Listen: address, Private: true, Devices: []worker.Opener{open}, LeaseTimeout: patience,
	}))
	stop := sync.OnceFunc(func() { _ = w.Close() })
	t.Cleanup(stop)
	return testWorker{w, stop}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// joinWithVacancy joins some workers, and returns an address at which one more will be found.
func joinWithVacancy(t *testing.T, cfg cluster.Config, workers ...testWorker) (*cluster.Cluster, string) {
	t.Helper()
	absent := startWorker(t, 9, 1, nil)
	cfg.Spread, cfg.Parallel = true, split.Layers
	c := joinWith(t, cfg, append(workers, absent)...)
	address := absent.Address().String()
	absent.stop()
	eventually(t, "the worker is missed", func() bool { return len(c.Events()) > 0 })
	return c, address
}

var eager = cluster.Config{RebalanceAfter: 5 * time.Millisecond}

// keepAdding runs an accumulator, several runs at once, and checks each sum. What it
// returns waits for some more runs, and stops.
func keepAdding(t *testing.T, p *cluster.Program) (finish func()) {
	var last, count atomic.Int64
	var adding sync.WaitGroup
	last.Store(-1)
	adding.Go(func() {
		var runs []*cluster.Run
		for i := int64(1); last.Load() < 0 || i < last.Load(); i = count.Add(1) + 1 {
			for len(runs) < 3 {
				runs = append(runs, p.Start(t.Context(), cluster.Inputs{"x": vector(1)}))
			}
			out, err := runs[0].Wait()
			if runs = runs[1:]; err != nil || i < 5000 && out[0].Floats()[0] != float32(i*(i+1)/2) { // floats are exact so far
				t.Errorf("run %d gave %v, %v", i, out, err)
				break
			}
			time.Sleep(time.Millisecond)
		}
		for _, r := range runs {
			_, _ = r.Wait()
		}
	})
	finish = sync.OnceFunc(func() {
		last.Store(count.Load() + 10)
		adding.Wait()
	})
	t.Cleanup(finish)
	return finish
}

func TestAWorkerThatJoinsTakesLayersAndNothingIsComputedAgain(t *testing.T) {
	for _, architecture := range []string{"llama", "qwen35"} {
		t.Run(architecture, func(t *testing.T) {
			spec, path := synth.Tiny(architecture), filepath.Join(t.TempDir(), "model.gguf")
			spec.Layers = 8
			if err := spec.WriteFile(path); err != nil {
				t.Fatal(err)
			}
			m := must(models.Open(path, models.Options{}))
			defer m.Close()
			network := must(m.Build(nn.Limits{Context: 512, CacheTokens: 2048, Sequences: 3, Batch: 16}))
			promptOf := func(length int, step int32) (prompt []int32) {
				for i := range int32(length) {
					prompt = append(prompt, 5+i*step%97)
				}
				return prompt
			}
			idle, busy := schedule.Request{Prompt: promptOf(200, 7), MaxTokens: 8}, schedule.Request{Prompt: promptOf(20, 11), MaxTokens: 200}
			answer := func(engine *schedule.Engine, r schedule.Request) (tokens []int32) {
				stream := must(engine.Submit(t.Context(), r))[0]
				for token, ok := stream.Next(); ok; token, ok = stream.Next() {
					tokens = append(tokens, token.ID)
				}
				must(stream.Wait())
				return tokens
			}
			// play asks for the idle prompt before and after the busy one.
			play := func(p *cluster.Program, between func()) ([]int32, int64) {
				engine := schedule.NewEngine(p, network, schedule.Options{})
				defer engine.Close()
				tokens := answer(engine, idle)
				between()
				return slices.Concat(tokens, answer(engine, busy), answer(engine, idle)), engine.Stats().PromptTokens
			}
			calm := must(join(t, startWorker(t, 0, 1, nil)).Compile(t.Context(), network.Graph))
			defer calm.Close()
			want, wantComputed := play(calm, func() {})

			// The newcomer comes after the busy answer has begun, which then crawls until the move is done.
			var crawling atomic.Pointer[cluster.Program]
			var steps atomic.Int64
			arrive := make(chan struct{})
			first := startWorker(t, 0, 1, func(_ context.Context, compute func() error) error {
				if p := crawling.Load(); p != nil && p.Stats().Moves == 0 {
					if steps.Add(1) == 5 {
						close(arrive)
					}
					time.Sleep(50 * time.Millisecond)
				}
				return compute()
			})
			c, address := joinWithVacancy(t, eager, first)
			p := must(c.Compile(t.Context(), network.Graph))
			defer p.Close()
			var got []int32
			var computed int64
			var playing sync.WaitGroup
			playing.Go(func() { got, computed = play(p, func() { crawling.Store(p) }) })
			<-arrive
			second := startWorkerAt(t, address, 1, 1, nil)
			playing.Wait()
			if stats := p.Stats(); !slices.Equal(got, want) || computed != wantComputed || stats.Moves != 1 || stats.Recoveries != 0 || second.Stats().Runs < 20 {
				t.Errorf("after %+v and %d runs on the newcomer, %d prompt tokens were computed, not %d, and the tokens are\n%v, not\n%v",
					stats, second.Stats().Runs, computed, wantComputed, got, want)
			}
			if last := c.Events()[len(c.Events())-1]; last.Kind != cluster.WorkerTookShare || last.Worker != "w1" || p.Moving() != nil {
				t.Errorf("the last event is %+v, and the move %+v", last, p.Moving())
			}
			if held, whole := p.Plan().Parts[0].WeightBytes, calm.Plan().Parts[0].WeightBytes; 3*held > 2*whole {
				t.Errorf("the first worker still has %d of %d bytes", held, whole)
			}
			p.Close()
			requireEmpty(t, first, second)
		})
	}
}

func TestAMoveThatFailsAtAnyStepLeavesTheOldPlanRunningAndLeaksNothing(t *testing.T) {
	// The newcomer allocates a state and a weight, writes the weight, prepares, and writes
	// the state: once while runs go on, and once between two of them.
	for step, name := range []string{"first allocation", "second allocation", "weight", "preparation", "first copy", "last copy"} {
		for _, fault := range []string{"error", "loss"} {
			t.Run(name+" "+fault, func(t *testing.T) {
				t.Parallel()
				first := startWorker(t, 0, 1, nil)
				c, address := joinWithVacancy(t, cluster.Config{RebalanceAfter: 50 * time.Millisecond, NoMirror: true}, first)
				p := compile(t, c, accumulator())
				before, finish := first.Stats(), keepAdding(t, p)
				var steps atomic.Int64
				struck, gone := make(chan struct{}), make(chan struct{})
				var broken atomic.Bool
				second := startMeddled(t, address, 1, func(string) error {
					time.Sleep(20 * time.Millisecond) // so that the state changes meanwhile
					if steps.Add(1) == int64(step)+1 {
						broken.Store(true)
						close(struck)
						<-gone
					}
					if broken.Load() {
						return errors.New("the device broke")
					}
					return nil
				})
				<-struck
				if move := p.Moving(); move == nil || fmt.Sprint(move.Workers) != "[w1]" || move.Total != 4 {
					t.Errorf("the move is %+v", move)
				}
				var stopping sync.WaitGroup
				if fault == "loss" {
					stopping.Go(second.stop)
					eventually(t, "the move has ended", func() bool { return p.Moving() == nil })
				}
				close(gone)
				stopping.Wait()
				eventually(t, "all is as before", func() bool {
					old, joined := first.Stats(), second.Stats()
					return p.Moving() == nil && old.UsedBytes == before.UsedBytes && old.Plans == 1 && joined.UsedBytes == 0 && joined.Buffers == 0 && joined.Plans == 0
				})
				if finish(); p.Stats().Moves != 0 || p.Stats().Recoveries != 0 || len(p.Plan().Parts) != 1 {
					t.Errorf("%+v", p.Stats())
				}
			})
		}
	}
}

func TestAFullWorkerIsPreparedAgainDuringTheSwitch(t *testing.T) {
	for _, newcomerFails := range []bool{false, true} {
		var full atomic.Pointer[testWorker]
		var prepared atomic.Int64
		first := startMeddled(t, "127.0.0.1:0", 0, func(step string) error {
			if w := full.Load(); step == "prepare" && w != nil && w.Stats().Plans > 0 {
				return devices.ErrOutOfMemory
			} else if step == "prepare" {
				prepared.Add(1)
			}
			return nil
		})
		full.Store(&first)
		c, address := joinWithVacancy(t, eager, first)
		p := compile(t, c, accumulator())
		finish := keepAdding(t, p)
		startMeddled(t, address, 1, func(step string) error {
			if step == "prepare" && newcomerFails {
				time.Sleep(50 * time.Millisecond) // the first worker has answered by then
				return errors.New("the device broke")
			}
			return nil
		})
		eventually(t, "a plan is prepared in the old one's place", func() bool { return p.Stats().Moves == 1 || prepared.Load() >= 3 })
		if finish(); (p.Stats().Moves == 0) != newcomerFails || p.Stats().Recoveries != 0 {
			t.Errorf("when the newcomer fails (%v): %+v", newcomerFails, p.Stats())
		}
	}
}

// stuckMove starts a move whose newcomer cannot allocate until release is called.
func stuckMove(t *testing.T, address string) (newcomer testWorker, release func()) {
	stuck, released := make(chan struct{}), make(chan struct{})
	var once atomic.Bool
	newcomer = startMeddled(t, address, 2, func(string) error {
		if once.CompareAndSwap(false, true) {
			close(stuck)
			<-released
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	<-stuck
	return newcomer, release
}

func TestAMoveGivesWayToALoadAndIsMadeLater(t *testing.T) {
	c, address := joinWithVacancy(t, cluster.Config{RebalanceAfter: 50 * time.Millisecond, NoMirror: true}, startWorker(t, 0, 1, nil))
	p := compile(t, c, accumulator())
	finish := keepAdding(t, p)
	_, release := stuckMove(t, address)
	compile(t, c, lookup())
	release()
	eventually(t, "the move is made", func() bool { return p.Stats().Moves == 1 })
	finish()
}

func TestALossOrACloseDuringAMoveLeaksNothing(t *testing.T) {
	for _, loss := range []bool{false, true} {
		workers := startWorkers(t, 2, 1)
		c, address := joinWithVacancy(t, cluster.Config{RebalanceAfter: 50 * time.Millisecond, NoMirror: true}, workers...)
		b := graph.NewBuilder()
		x := b.Input("x", graph.F32, 1)
		for i := range 6 {
			x = x.Mul(b.Constant(fmt.Sprint("factor", i), vector(float32(i+1))))
		}
		b.Output("y", x)
		p := compile(t, c, b)
		newcomer, release := stuckMove(t, address)
		if loss {
			workers[0].stop()
			if got, err := add(t, p); err != nil || got != 720 {
				t.Errorf("got %v, %v", got, err)
			}
		}
		p.Close()
		release()
		eventually(t, "the newcomer is empty", func() bool { return newcomer.Stats().UsedBytes == 0 })
		requireEmpty(t, workers[1], newcomer)
	}
}

func TestRebalancingCanBeTurnedOff(t *testing.T) {
	c, address := joinWithVacancy(t, cluster.Config{RebalanceAfter: -1}, startWorker(t, 0, 1, nil))
	p := compile(t, c, accumulator())
	startWorkerAt(t, address, 1, 1, nil)
	eventually(t, "the worker is found", func() bool { return len(c.Events()) == 2 })
	if time.Sleep(100 * time.Millisecond); len(p.Plan().Parts) != 1 {
		t.Error("the program moved")
	}
}
