package cluster

import (
	"testing"
	"time"
)

func TestAWorkerThatComesAndGoesMustStayLongerEachTime(t *testing.T) {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	ago := func(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }
	// history has the worker leave and return at once, at each of these times.
	history := func(worker string, kind EventKind, times ...int) (events []Event) {
		for _, seconds := range times {
			events = append(events, Event{Time: ago(seconds + 1), Kind: kind, Worker: "w"}, Event{Time: ago(seconds), Kind: WorkerReturned, Worker: worker})
		}
		return events
	}
	joined := func(seconds int) []Event { return []Event{{Time: ago(seconds), Kind: WorkerJoined, Worker: "w"}} }
	for _, test := range []struct {
		name     string
		events   []Event
		pace     pace
		admitted bool
	}{
		{"it has just joined", joined(9), pace{}, false},
		{"it has stayed", joined(10), pace{}, true},
		{"it joined before the events that are kept", nil, pace{}, true},
		{"it restarted once", history("w", WorkerLeft, 10), pace{}, true},
		{"it restarted before it was missed", append(joined(900), Event{Time: ago(2), Kind: WorkerJoined, Worker: "w@10.0.0.2:7400"}), pace{}, false},
		{"it was lost twice", history("w", WorkerLost, 100, 39), pace{}, false},
		{"it was lost twice, and has stayed", history("w", WorkerLost, 100, 40), pace{}, true},
		{"it was shut down three times", history("w", WorkerLeft, 900, 600, 159), pace{}, false},
		{"it sleeps every five minutes", history("w", WorkerLost, 1500, 1200, 900, 600, 299), pace{}, false},
		{"it was unsteady, and has stayed half an hour", history("w", WorkerLost, 1900, 1880, 1860, 1850, 1840, 1820, 1800), pace{}, true},
		{"it was unsteady yesterday", history("w", WorkerLost, 90000, 89000, 88000, 10), pace{}, true},
		{"another is unsteady", append(joined(60), Event{Time: ago(3), Kind: WorkerLost, Worker: "v"}, Event{Time: ago(2), Kind: WorkerReturned, Worker: "v"}), pace{}, true},
		{"there has just been a move", joined(60), pace{lastMove: ago(19)}, false},
		{"there was a move", joined(60), pace{lastMove: ago(20)}, true},
		{"three moves have failed", joined(900), pace{lastMove: ago(159), failures: 3}, false},
		{"three moves failed a while ago", joined(900), pace{lastMove: ago(160), failures: 3}, true},
		{"very many moves failed half an hour ago", joined(9000), pace{lastMove: ago(1800), failures: 500}, true},
	} {
		test.pace.after = DefaultRebalanceAfter
		if got := test.pace.admit(now, []string{"w"}, test.events); len(got) == 1 != test.admitted {
			t.Errorf("%s: admitted %v", test.name, got)
		}
	}
}
