package worker

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

func TestAWeightIsHeldOnceAndOutlivesTheClientThatBroughtIt(t *testing.T) {
	w := startWorker(t, Config{})
	first, second := w.client(t), w.client(t)
	must(first.load(1, weightOf(table), table))
	if found := must(second.load(1, weightOf(table), table)); found != int64(len(table)) || w.Stats().UsedBytes != found {
		t.Errorf("the second client found %d bytes, and the worker holds %+v", found, w.Stats())
	}
	s := must(second.prepare(planOf(lookup, placed{"table": {Handle: 1}})))
	first.free(1)
	first.free(1)
	first.close()
	check(s.works())
}

func TestNoClientCanChangeASharedWeight(t *testing.T) {
	w := startWorker(t, Config{})
	s, other := w.client(t).prepareLookup(1), w.client(t)
	must(other.load(1, weightOf(table), table))
	whole := protocol.Range{Handle: 1, Size: int64(len(table))}
	asState := encode(func(b *graph.Builder) *graph.Tensor { return b.State("table", graph.F32, 2, 3).Sum() })
	wantError(t, other.write(1, 0, 1, 9), "sealed")
	wantError(t, other.call(protocol.Request{Put: &protocol.Put{Range: whole, Value: 9}}), "sealed")
	wantError(t, other.call(protocol.Request{Put: &protocol.Put{Range: whole, Weight: &protocol.Weight{}}}), "sealed")
	wantError(t, other.tryPrepare(planOf(asState, placed{"table": {Handle: 1}})), "sealed")
	if _, err := other.load(2, weightOf(table), table[:8]); !errors.Is(err, protocol.ErrResend) {
		t.Errorf("the hash with another size gave %v", err)
	}
	// The gateway puts weights into buffers that it writes to later.
	check(other.alloc(3, whole.Size))
	whole.Handle = 3
	put := other.open(protocol.Request{Put: &protocol.Put{Range: whole, Weight: weightOf(table)}})
	check(await(put))
	must(put.Write(table))
	check(await(put))
	check(other.write(3, 0, whole.Size, bytes.Repeat([]byte{9}, len(table))...))
	check(s.works())
}

func TestAClientWaitsForAWeightOnItsWayAndTakesOverIfThatFails(t *testing.T) {
	for name, c := range map[string]struct {
		finish func(*rpc.Stream)
		found  int
	}{
		"it arrives":         {func(s *rpc.Stream) { must(s.Write(table)) }, len(table)},
		"it has wrong bytes": {func(s *rpc.Stream) { must(s.Write(make([]byte, len(table)))) }, 0},
		"it breaks off":      {(*rpc.Stream).Abort, 0},
		"it stands still":    {func(*rpc.Stream) {}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := startWorker(t, Config{LeaseTimeout: 2 * time.Second})
			first, second := w.client(t), w.client(t)
			request := protocol.Request{Alloc: &protocol.Alloc{Handle: 1, Device: "cpu", Size: int64(len(table)), Weight: weightOf(table)}}
			sending := first.open(request)
			check(await(sending))
			waiting := second.open(request)
			time.Sleep(50 * time.Millisecond) // the outcome is the same if it has not arrived by now
			c.finish(sending)
			if have := must(protocol.Await(waiting)).Have; have != int64(c.found) {
				t.Fatalf("the second client found %d bytes, want %d", have, c.found)
			} else if have == 0 {
				must(waiting.Write(table))
				check(await(waiting))
			}
			sending.Abort()
			eventually(t, func() error {
				if used := w.Stats().UsedBytes; used != int64(len(table)) {
					return fmt.Errorf("the worker holds %d bytes", used)
				}
				return nil
			})
			check(must(second.prepare(planOf(lookup, placed{"table": {Handle: 1}}))).works())
		})
	}
}

func TestASilentClientIsNotTakenForASecondServer(t *testing.T) {
	w := startWorker(t, Config{})
	first, key := w.client(t), protocol.GraphKey{1}
	must(first.load(1, weightOf(table), table))
	r := planOf(lookup, placed{"table": {Handle: 1}})
	r.Layout = &protocol.Layout{Key: key, Data: []byte{7}}
	must(first.prepare(r))
	ask := func() protocol.SharedDevice {
		return must(protocol.Await(w.client(t).open(protocol.Request{Shared: &key}))).Shared.Devices["cpu"]
	}
	if d := ask(); d.PlanBytes == 0 || len(d.Weights) != 1 {
		t.Errorf("beside a living client: %+v", d)
	}
	first.stop()
	time.Sleep(protocol.BeatInterval) // for its last beat to arrive
	if d := ask(); d.PlanBytes != 0 || len(d.Weights) != 1 {
		t.Errorf("beside a silent client: %+v", d)
	}
}
