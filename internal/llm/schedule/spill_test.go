package schedule

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/spill"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/llm/user"
)

// openDevice gives away the state of the graph that it last prepared.
type openDevice struct {
	devices.Device
	placed      map[string]devices.Placement
	fingerprint [32]byte
}

func (d *openDevice) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	d.placed = placed
	return d.Device.Prepare(g, placed)
}

func (d *openDevice) access(ranges []graph.StateRange, data []byte, do func(devices.Buffer, []byte, int64) (int, error)) error {
	for _, r := range ranges {
		if _, err := do(d.placed[r.Name].Buffer, data[:r.Size], r.Offset); err != nil {
			return err
		}
		data = data[r.Size:]
	}
	return nil
}

func (d *openDevice) ReadState(_ context.Context, ranges []graph.StateRange, data []byte) error {
	return d.access(ranges, data, devices.Buffer.ReadAt)
}

func (d *openDevice) WriteState(_ context.Context, ranges []graph.StateRange, data []byte) error {
	return d.access(ranges, data, devices.Buffer.WriteAt)
}

func (d *openDevice) Fingerprint() ([32]byte, error) { return d.fingerprint, nil }

// spillHarness also does the store's jobs by hand, each after the runs that were started before it.
type spillHarness struct {
	*harness
	spiller *spiller
	device  *openDevice
	jobs    []heldJob
	late    func() bool // holds a job back for another turn
}

type heldJob struct {
	after int // runs
	do    func()
}

// spilling starts with an empty cache and blank state, as a model that was just loaded.
func (r *rig) spilling(store *spill.Store, depth int) *spillHarness {
	device := &openDevice{Device: r.device}
	r.device = device
	_ = r.loseState()
	d := &spillHarness{harness: r.harness(depth), device: device, late: func() bool { return false }}
	d.spiller, d.spill.enabled = &spiller{Spill: Spill{store, device}, layout: r.network.State}, true
	return d
}

func (d *spillHarness) hold(do func()) { d.jobs = append(d.jobs, heldJob{len(d.history), do}) }

func (d *spillHarness) takeJobs() {
	ctx, p := d.rig.t.Context(), d.spiller
	for _, job := range d.takeEncodeJobs() {
		outputs, err := job.sequence.Images[job.index].Encode(ctx)
		d.hold(func() { d.encoded(job, outputs, err) })
	}
	for _, job := range d.takeLookupJobs() {
		d.hold(func() { d.lookedUp(job, p.lookUp(job)) })
	}
	if job := d.takeRestoreJob(); job != nil {
		d.hold(func() { d.restored(job, p.restore(ctx, job) == nil, d.clock) })
	}
	for _, job := range d.takeStoreJobs() {
		d.hold(func() { p.store(job); d.stored() })
	}
	if job := d.takeReadJob(); job != nil {
		o := &origin{make(chan struct{}), d.device.fingerprint}
		close(o.known)
		d.hold(func() { d.read(job, p.read(ctx, job, o)) })
	}
}

// step reports false once there is nothing left to do.
func (d *spillHarness) step() bool {
	wasSaving := d.spill.saving()
	busy := d.tick()
	d.takeJobs()
	jobs := d.jobs
	d.jobs = nil
	for _, job := range jobs {
		if job.after > len(d.history)-len(d.started) || d.late() {
			d.jobs = append(d.jobs, job)
		} else {
			job.do()
		}
	}
	return busy || wasSaving || len(jobs) > 0
}

func (d *spillHarness) answerAs(id user.ID, r Request) *sequence {
	d.rig.t.Helper()
	s := d.submitIn(&group{user: id}, r)
	for d.step() {
	}
	if check(d.rig.t, d.errs[s]); !s.ended {
		d.rig.t.Fatal("the request hangs")
	}
	return s
}

func (d *spillHarness) answer(r Request) *sequence { return d.answerAs(user.ID{}, r) }

func openStore(t *testing.T, dir string, ram int64) *spill.Store {
	t.Helper()
	store, err := spill.Open(spill.Options{CacheDir: dir, Size: 1 << 30, RAM: ram})
	check(t, err)
	return store
}

// stateKinds has a model for each kind of state, and the limits give windows pages of their own.
var (
	stateKinds  = []string{"llama", "gemma3", "qwen35", "nemotron_h_moe", "deepseek4"}
	spillLimits = nn.Limits{Context: 512, Batch: 64, Sequences: 2, CacheTokens: 16 * graph.PageSize}
)

func turn(tokens []int32) Request {
	return Request{Prompt: tokens, MaxTokens: 5, IgnoreEnd: true, TopLogProbs: 3}
}

func wantSameAnswer(t *testing.T, d *spillHarness, s *sequence, cached int) {
	t.Helper()
	got := d.tokens[s]
	if s.result.Cached != cached {
		t.Errorf("%d tokens were cached, want %d", s.result.Cached, cached)
	}
	fresh := d.rig.spilling(openStore(t, "", 0), 1)
	if want := fresh.tokens[fresh.answer(s.Request)]; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestAChatResumesFromTheStoreWithTheSameBits(t *testing.T) {
	for _, name := range stateKinds {
		t.Run(name, func(t *testing.T) {
			r, dir := newRig(t, synth.Tiny(name), spillLimits), t.TempDir()
			if name == "gemma3" && len(r.network.State.Windows) == 0 {
				t.Fatal("the window has no pages of its own")
			}
			store := openStore(t, dir, 1<<29)
			first := r.spilling(store, 1).answer(turn(prompt(300)))
			d := r.spilling(store, 1)
			wantSameAnswer(t, d, d.answer(turn(slices.Concat(first.tokens, prompt(9)))), 304)
			store.Close()
			// The template spells the answer otherwise, and the server has been restarted.
			d = r.spilling(openStore(t, dir, 0), 1)
			wantSameAnswer(t, d, d.answer(turn(slices.Concat(prompt(297), otherPrompt(1, 30)))), 256)
		})
	}
}

func TestAPromptWaitsForTheStateThatItEvictsToBeRead(t *testing.T) {
	for _, name := range []string{"llama", "qwen35"} {
		r := newRig(t, synth.Tiny(name), nn.Limits{Context: 320, Batch: 64})
		d := r.spilling(openStore(t, "", 1<<30), 1)
		rng := rand.New(rand.NewPCG(1, 2))
		d.late = func() bool { return rng.IntN(8) > 0 }
		first := d.submit(turn(prompt(300)))
		d.answer(turn(otherPrompt(1, 300)))
		wantSameAnswer(t, d, d.answer(turn(slices.Concat(first.tokens, prompt(3)))), 304)
	}
}

func TestAnAnswerNeverWaitsForASave(t *testing.T) {
	d := tiny(t, nn.Limits{Context: 320, Sequences: 2, CacheTokens: 7 * graph.PageSize}).spilling(openStore(t, "", 1<<30), 1)
	d.runTime, d.rowTime = 0, 0
	long := d.submit(Request{Prompt: otherPrompt(1, 2), MaxTokens: 300, IgnoreEnd: true})
	for first := d.submit(turn(prompt(256))); first.answered() == 0; {
		d.step()
	}
	d.late = func() bool { return true }
	for range 300 {
		d.step()
	}
	if !long.ended || !d.spill.reading {
		t.Errorf("the answer has %d tokens, and a read is waiting: %t", long.answered(), d.spill.reading)
	}
}

func TestOnlyTheSameUserAndArithmeticFindAPrefix(t *testing.T) {
	r, store := tiny(t, spillLimits), openStore(t, "", 1<<30)
	ann := user.ID{Name: "ann", Digest: [32]byte{1}}
	r.spilling(store, 1).answerAs(ann, turn(prompt(300)))
	for _, c := range []struct {
		user        user.ID
		fingerprint byte
		cached      int
	}{{user.ID{}, 0, 0}, {user.ID{Name: "ann", Digest: [32]byte{2}}, 0, 0}, {ann, 1, 0}, {ann, 0, 256}} {
		d := r.spilling(store, 1)
		d.device.fingerprint[0] = c.fingerprint
		if got := d.answerAs(c.user, turn(prompt(300))).result.Cached; got != c.cached {
			t.Errorf("%+v: %d tokens were cached", c, got)
		}
	}
}

func TestADamagedRecordCostsOnlyTheTokensFromItOn(t *testing.T) {
	r := tiny(t, spillLimits)
	var cached []int
	for damaged := range 5 {
		dir := t.TempDir()
		r.spilling(openStore(t, dir, 0), 1).answer(turn(prompt(300)))
		files, _ := filepath.Glob(filepath.Join(dir, "prefixes", "????????*"))
		data, err := os.ReadFile(files[damaged])
		check(t, err)
		data[len(data)/2] ^= 1
		check(t, os.WriteFile(files[damaged], data, 0o600))
		d := r.spilling(openStore(t, dir, 0), 1)
		s := d.answer(turn(prompt(300)))
		cached = append(cached, s.result.Cached)
		wantSameAnswer(t, d, s, s.result.Cached)
	}
	if slices.Sort(cached); !slices.Equal(cached, []int{0, 64, 128, 192, 256}) {
		t.Errorf("with each record damaged in turn, %v tokens were cached", cached)
	}
}

func TestAPrefixWithImagesIsRestoredOnlyForTheSameImages(t *testing.T) {
	for name, images := range imageKinds {
		t.Run(name, func(t *testing.T) {
			limits, g, store := spillLimits, &gallery{deep: images.Deep}, openStore(t, "", 1<<30)
			limits.Images = &images
			r := newRig(t, synth.Tiny(name), limits)
			request := turn(prompt(300))
			request.Images = []Image{g.image("a", 127)}
			r.spilling(store, 1).answer(request)
			d := r.spilling(store, 1)
			s := d.answer(request)
			if g.runs.Load() != 1 {
				t.Error("the image was encoded again")
			}
			wantSameAnswer(t, d, s, 256)

			// The second page ends with the image's first row, which spells only the start of its hash.
			twin := g.image("b", 127)
			copy(twin.Hash[:4], request.Images[0].Hash[:4])
			request.Images = []Image{twin}
			r.spilling(store, 1).answer(request)
			d = r.spilling(store, 1)
			wantSameAnswer(t, d, d.answer(request), 256)
		})
	}
}

// Chats take turns in a small cache, while jobs come late, clients hang up and the state is lost.
func TestSavingAndRestoringNeverChangeAToken(t *testing.T) {
	for seed, name := range []string{"llama", "gemma3", "qwen35"} {
		t.Run(name, func(t *testing.T) {
			limits := nn.Limits{Context: 448, Batch: 64, Sequences: 2, Drafts: 2, CacheTokens: 11 * graph.PageSize}
			rng, reference := rand.New(rand.NewPCG(uint64(seed), 7)), newRig(t, synth.Tiny(name), limits).harness(1)
			r := newRig(t, synth.Tiny(name), limits)
			d := r.spilling(openStore(t, t.TempDir(), 256<<10), 1+seed%2)
			d.late, r.before = func() bool { return rng.IntN(3) == 0 }, r.losingAt(40, 90, 91, 150)
			var all []*sequence
			chats := [][]int32{otherPrompt(1, 260), otherPrompt(2, 270), otherPrompt(3, 320), slices.Concat(otherPrompt(3, 130), prompt(140))}
			for range 40 {
				i := rng.IntN(len(chats))
				s := d.submit(turn(slices.Concat(chats[i], otherPrompt(rng.IntN(2), 1+rng.IntN(5)))))
				for range rng.IntN(30) {
					d.step()
				}
				if all = append(all, s); s.ended {
					chats[i] = s.tokens
				} else if len(d.running) > 0 && rng.IntN(4) == 0 {
					d.end(d.running[0], nil, context.Canceled)
				}
			}
			for d.step() {
			}
			for _, s := range all {
				got, want := d.tokens[s], reference.tokens[reference.answer(s.Request)]
				if !s.ended || len(got) > 0 && !reflect.DeepEqual(got, want[:len(got)]) || d.errs[s] == nil && len(got) != len(want) {
					t.Fatalf("got  %v\nwant %v", got, want)
				}
			}
			if stats := d.currentStats(); stats.RestoredTokens < 1000 || stats.PagesUsed != 0 || stats.Saving {
				t.Errorf("%+v", stats)
			}
		})
	}
}
