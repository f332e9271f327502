package split_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/split"
)

func placesOf(copies []*split.Plan) string {
	var all []string
	for _, p := range copies {
		var workers []string
		for _, part := range p.Parts {
			workers = append(workers, part.Device.Worker)
		}
		all = append(all, strings.Join(workers, "+"))
	}
	return strings.Join(all, " ")
}

func TestCopiesGoOnlyWhereTheyAddSpeedAndGiveTheSameBits(t *testing.T) {
	g := layered(t, 8) // 64 MiB
	changed := func(change func(*split.Device)) []split.Device {
		table := machines(3, 100, 10e9, gigabit)
		change(&table[1])
		return table
	}
	layers := split.Options{Parallel: split.Layers}
	for _, c := range []struct {
		name  string
		table []split.Device
		opts  split.Options
		want  string
	}{
		{"one on each", machines(3, 100, 10e9, gigabit), layers, "w0 w1 w2"},
		{"pipelines", machines(5, 40, 10e9, gigabit), layers, "w0+w1 w2+w3"},
		{"another tier", changed(func(d *split.Device) { d.Tier = "other" }), layers, "w0 w2"},
		{"too small", changed(func(d *split.Device) { d.FreeMemory = 30 * mib }), layers, "w0 w2"},
		{"too slow", changed(func(d *split.Device) { d.Bandwidth = 1e9 }), layers, "w0 w2"},
		{"as far as the cores go round", onOneHost(machines(3, 100, 10e9, gigabit), 1, 0, 1), layers, "w0 w1"},
		{"on the same cores", onOneHost(machines(2, 100, 10e9, gigabit), 2, 0, 1), layers, "w0"},
		{"spread", machines(2, 100, 10e9, gigabit), split.Options{Parallel: split.Layers, Spread: true}, "w0+w1"},
		{"pinned", machines(2, 100, 10e9, gigabit), split.Options{Pins: []split.Pin{{Pattern: "*", Place: "w0"}}}, "w0"},
	} {
		if got := placesOf(split.Copies(g, plan(t, g, c.opts, c.table...), nil)); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestACopyByTensorsHasTheSameShares(t *testing.T) {
	g, table := shaped(t, "llama-3.1-8b", 2), machines(4, 32*gib, 40e9, tenGigabit)
	table[1].Bandwidth = 20e9
	first := plan(t, g, split.Options{Parallel: split.Tensor}, table[:2]...)
	if second := split.Copy(g, table, split.Options{}, []*split.Plan{first}); second == nil || !split.SameBits(first, second) || placesOf([]*split.Plan{second}) != "w2+w3" {
		t.Errorf("got %v", second)
	}
}

func TestCopiesOnLikeMachinesCountAsEquallyFast(t *testing.T) {
	g, table := layered(t, 2), machines(3, 100, 10e9, gigabit)
	table[1].Bandwidth, table[2].Bandwidth = 8.5e9, 5e9
	if got := split.Speeds(split.Copies(g, plan(t, g, split.Options{Parallel: split.Layers}, table...), nil)); !slices.Equal(got, []float64{1, 1, 0.5}) {
		t.Errorf("got %v", got)
	}
}

func TestAutoWeighsClientsAndPromptsForAServer(t *testing.T) {
	g := shaped(t, "llama-3.1-8b", 0)
	for _, c := range []struct {
		name    string
		link    split.Link
		streams int
		want    split.Parallel
	}{
		{"one stream on a slow network", gigabit, 1, split.Tensor},
		{"a server on a slow network", gigabit, 16, split.Layers},
		{"a server on a fast one", tenGigabit, 16, split.Tensor},
	} {
		table := machines(2, 32*gib, 40e9, c.link)
		for i := range table {
			table[i].Operations = 2e12
		}
		if got := plan(t, g, split.Options{Streams: c.streams}, table...).Parallel; got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
