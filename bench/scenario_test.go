package main

import (
	"strings"
	"testing"
	"time"
)

func TestScenariosAreHeldToTargetsFromTheRightSide(t *testing.T) {
	l := label{"m", "c"}
	times := comparison{Figure: "s", Against: "peer", Samples: []float64{1, 9, 2}, References: []float64{10, 10, 10}, Target: 0.25}
	rates := times
	rates.Figure, rates.AtLeast = "MB/s", true
	r := report{Scenarios: []scenarioRow{times.row(l), rates.row(l)}}
	for _, row := range []string{
		"| m | c | s | 2 | 10 | peer | 0.2 | 0.1–0.9 | 3 | ≤ 0.25 | yes |",
		"| m | c | MB/s | 2 | 10 | peer | 0.2 | 0.1–0.9 | 3 | ≥ 0.25 | **no** |",
	} {
		if table := scenarioTable(r.Scenarios); !strings.Contains(table, row) {
			t.Errorf("no row %q in\n%s", row, table)
		}
	}
	if r.missed() != 1 {
		t.Errorf("missed %d targets, want 1", r.missed())
	}
}

func TestATokenAlreadyOnItsWayDoesNotEndThePause(t *testing.T) {
	fault := time.Unix(100, 0)
	at := func(ms time.Duration) time.Time { return fault.Add(ms * time.Millisecond) }
	if got := pauseAfter(fault, []time.Time{at(10), at(4000), at(4050)}); got != 4*time.Second {
		t.Errorf("got %s, want 4s", got)
	}
}
