//go:build integration && linux

package integration

import (
	"regexp"
	"strings"
	"time"
)

// Further events of a coordinator.
const (
	mirrored     = `msg="state is mirrored"`
	mirrorFailed = `msg="mirroring failed`
	moving       = `msg="moving layers"`
	moved        = `msg="moved layers"`
)

// The phases that a server's log shows.
const (
	inLoad     = "a load"
	inRecovery = "a recovery"
	inMove     = "a move"
	inMirror   = "a copy to a mirror"
)

// phaseMarks are the events that begin and end a phase. A copy to a mirror has one
// event, which says how long it took.
var phaseMarks = map[string]struct{ begins, ends *regexp.Regexp }{
	inLoad:     {regexp.MustCompile(loading), regexp.MustCompile(live + "|" + replanning + `|msg="(cannot load|going on without another copy|the handover failed)"`)},
	inRecovery: {regexp.MustCompile(replanning), regexp.MustCompile(live + `|msg="cannot load"|msg=unloading`)},
	inMove:     {regexp.MustCompile(moving), regexp.MustCompile(moved + `|msg="a move (is put off|failed)`)},
}

// span is a time in which a server was in a phase. It has no end if the phase never ended.
type span struct {
	phase    string
	from, to time.Time
}

// covers allows for the log's times, which are cut to the millisecond.
func (s span) covers(at time.Time) bool {
	return at.After(s.from.Add(time.Millisecond)) && (s.to.IsZero() || at.Before(s.to))
}

// phaseLog reads a server's phases from its events.
type phaseLog struct {
	read  int
	spans []span
	open  map[string]time.Time
}

func (l *phaseLog) catchUp(p *process) {
	lines := p.stderr.snapshot()
	for _, line := range lines[l.read:] {
		if !strings.Contains(line, runStarted) && !strings.Contains(line, weightLoaded) {
			l.note(line)
		}
	}
	l.read = len(lines)
}

var timeField, tookField = regexp.MustCompile(`^time=(\S+)`), regexp.MustCompile(` took=(\S+)`)

func (l *phaseLog) note(line string) {
	stamp := timeField.FindStringSubmatch(line)
	if stamp == nil {
		return
	}
	at, _ := time.Parse(time.RFC3339Nano, stamp[1])
	if strings.Contains(line, mirrored) || strings.Contains(line, mirrorFailed) {
		if text := tookField.FindStringSubmatch(line); text != nil {
			took, _ := time.ParseDuration(text[1])
			l.spans = append(l.spans, span{inMirror, at.Add(-took), at})
		}
		return
	}
	for phase, marks := range phaseMarks {
		if from, open := l.open[phase]; open && marks.ends.MatchString(line) {
			l.spans = append(l.spans, span{phase, from, at})
			delete(l.open, phase)
		} else if !open && marks.begins.MatchString(line) {
			l.open[phase] = at
		}
	}
}

// phasesAt is right only once the log has gone on past that time, or has ended.
func (l *phaseLog) phasesAt(at time.Time) (phases []string) {
	for _, s := range l.spans {
		if s.covers(at) {
			phases = append(phases, s.phase)
		}
	}
	for phase, from := range l.open {
		if (span{from: from}).covers(at) {
			phases = append(phases, phase)
		}
	}
	return phases
}
