package worker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

func TestWrongParametersOrInputSizesFailOnlyTheirRun(t *testing.T) {
	s := startWorker(t, Config{}).client(t).prepareLookup(1)
	for want, params := range map[string][]int64{
		"0 parameter values for 1":        nil,
		"2 parameter values for 1":        {1, 1},
		"rows is 5: it must be from 0 to": {5},
		"rows is -1":                      {-1},
		"rows is 9223372036854775807":     {math.MaxInt64},
		"8 bytes, and this run needs 12":  {3},
		"8 bytes, and this run needs 4":   {1},
		"8 bytes, and this run needs 0":   {0},
	} {
		s.send(s.start(params...), make([]byte, 8))
		wantError(t, s.failure(), want)
		check(s.works())
	}
}

func TestAMessageOutOfTurnEndsItsPlanAndNoOther(t *testing.T) {
	c := startWorker(t, Config{}).client(t)
	bystander := c.prepareLookup(1)
	start := func(run uint64) protocol.Parcel {
		return protocol.Parcel{Kind: protocol.Start, Run: run, Params: []int64{1}}
	}
	tensor := func(name string, size int64) protocol.Parcel {
		return protocol.Parcel{Kind: protocol.Tensor, Name: name, Size: size}
	}
	for want, parcels := range map[string][]protocol.Parcel{
		"run 1 was started where run 0 is next": {start(1)},
		"run 0 was started where run 1 is next": {start(0), start(0)},
		`no input "table"`:                      {tensor("table", 0)},
		`no input "i" of 17 bytes`:              {tensor("i", 17)},
		`no input "i" of -1 bytes`:              {tensor("i", -1)},
		`no input "i" of 4611686018427387904`:   {tensor("i", 1<<62)},
		`"i" came twice`:                        {tensor("i", 0), tensor("i", 0)},
		"64 runs waiting":                       {{Kind: protocol.Cancel, Run: math.MaxUint64}},
		"kind 4 is not for a worker":            {{Kind: protocol.Done}},
	} {
		s := must(c.prepare(planOf(lookup, placed{"table": {Handle: 1}})))
		for _, p := range parcels {
			check(rpc.Send(s.stream, &p))
		}
		wantError(t, s.failure(), want)
		s.close()
		check(bystander.works())
	}
}

func TestInputsMayComeEarlyOrTooLate(t *testing.T) {
	s := startWorker(t, Config{}).client(t).prepareLookup(1)
	s.send(1, graph.Ints([]int32{1}).Bytes)
	abandoned := s.start(1)
	s.start(1)
	check(s.out.Send(protocol.Parcel{Kind: protocol.Cancel, Run: abandoned}, nil))
	if err := s.failure(); !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled run: got %v", err)
	}
	if got := (graph.Data{Bytes: must(s.result())}).Floats(); !slices.Equal(got, []float32{10, 11}) {
		t.Errorf("the run whose input came first gave %v", got)
	}
	s.send(abandoned, make([]byte, 4))
	check(s.works())
}

func TestAPlanCannotRunOnceItsBufferIsFreed(t *testing.T) {
	c := startWorker(t, Config{}).client(t)
	s := c.prepareLookup(1)
	check(s.works())
	c.free(1)
	must(c.load(1, weightOf(table), table)) // another buffer, though under the same handle
	if err := s.works(); !errors.Is(err, devices.ErrFreed) {
		t.Errorf("got %v", err)
	}
}

func TestABufferThatIsFreedDuringARunLastsUntilItEnds(t *testing.T) {
	c := startWorker(t, Config{}).client(t)
	must(c.load(1, weightOf(table), table))
	r := planOf(encode(func(b *graph.Builder) *graph.Tensor {
		w := b.Weight("table", nil, graph.F32, 2, 3)
		b.Output("begun", w.Sum())
		return w.GetRows(b.Input("i", graph.I32, 1))
	}), placed{"table": {Handle: 1}})
	r.Routes["begun"] = []int{protocol.Coordinator}
	s := must(c.prepare(r))
	run := s.start()
	check(s.in.Skip(must(s.in.Next())))

	c.free(1)
	other := make([]byte, len(table))
	must(c.load(2, weightOf(other), other))
	s.send(run, graph.Ints([]int32{2}).Bytes)
	if got := (graph.Data{Bytes: must(s.result())}).Floats(); !slices.Equal(got, []float32{20, 21}) {
		t.Errorf("got %v", got)
	}
	s.start()
	if err := s.failure(); !errors.Is(err, devices.ErrFreed) {
		t.Errorf("the next run: got %v", err)
	}
}

func TestALinkOfAStaleEpochReachesNoLaterPlan(t *testing.T) {
	c := startWorker(t, Config{}).client(t)
	feed := func(epoch protocol.Token) protocol.Request {
		return protocol.Request{Feed: &protocol.Feed{Epoch: epoch}}
	}
	old := c.prepareLookup(1)
	link := c.open(feed(old.epoch))
	check(await(link))
	out, late := protocol.NewOutbox(link), protocol.Parcel{Kind: protocol.Tensor, Name: "i"}
	check(out.Send(late, make([]byte, 8)))
	old.start(2)
	must(old.result()) // so the link did work

	twin := planOf(lookup, placed{"table": {Handle: 1}})
	twin.Epoch = old.epoch
	wantError(t, c.tryPrepare(twin), "epoch is in use")
	old.close()

	current := c.prepareLookup(2)
	eventually(t, func() error {
		if out.Send(late, make([]byte, 8)) == nil {
			return fmt.Errorf("the link of epoch %x is still open", old.epoch)
		}
		return nil
	})
	wantError(t, c.call(feed(old.epoch)), "not here, or not any more")
	check(current.works())
}
