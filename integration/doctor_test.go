//go:build integration && linux

package integration

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/weft/weft/internal/cli/doctor"
)

// acquainted starts the workers, and waits until each knows all the others.
func (l *lab) acquainted() *lab {
	l.t.Helper()
	for _, h := range l.workers {
		h.startWorker()
	}
	for _, h := range l.workers {
		for range len(l.workers) - 1 {
			h.worker.await(joined)
		}
	}
	return l
}

// diagnosed runs the doctor, which must find exactly these kinds broken.
func (l *lab) diagnosed(broken []string, flags ...string) doctor.Report {
	l.t.Helper()
	p := l.desk.start(nil, "coordinator", append([]string{"doctor", "--json", "--key-file", keyFile, "--join", "w1"}, flags...)...)
	failed := p.wait() != nil
	var report doctor.Report
	must(l.t, json.Unmarshal([]byte(p.stdout.String()), &report))
	var kinds []string
	for _, f := range report.Findings {
		if f.Severity == doctor.Broken {
			kinds = append(kinds, f.Kind)
		}
	}
	if !slices.Equal(kinds, broken) || failed != (len(broken) > 0) || failed == report.OK {
		l.t.Fatalf("want %q broken; the doctor ended with %v and said %+v", broken, p.err, report)
	}
	return report
}

func hasFinding(report doctor.Report, kind string) bool {
	return slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool { return f.Kind == kind })
}

func TestTheDoctorMeasuresEveryPairAndWarnsOfASlowOne(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3).acquainted()
	throttle("8mbit", l.workers[2])
	report := l.diagnosed(nil)
	if len(report.Links) != 3+6 || !hasFinding(report, "bandwidth") {
		t.Fatalf("%+v", report)
	}
	for _, link := range report.Links {
		if link.RoundTrip <= 0 || link.Bandwidth <= 0 || link.From == "w3" && link.Bandwidth > 1.1e6 {
			t.Errorf("%+v", link)
		}
	}
}

func TestTheDoctorNamesTheDirectionThatAFirewallBlocks(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3).acquainted()
	l.workers[2].drop("ip saddr " + l.workers[1].ip + " udp sport != 7420 udp dport 7420")
	for _, link := range l.diagnosed([]string{"relayed"}).Links {
		if link.Relayed != (link.From == "w2" && link.To == "w3") {
			t.Errorf("%+v", link)
		}
	}
}

func TestTheDoctorFindsAMemberThatTheCoordinatorCannotReach(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2).acquainted()
	l.desk.cut(l.workers[1])
	l.diagnosed([]string{"silent-member"})
}

func TestTheDoctorFindsWorkersThatNeverJoined(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	for _, h := range l.workers {
		h.startAlone("--key-file", keyFile, "--mdns=false").await("msg=ready")
	}
	l.diagnosed([]string{"not-joined", "not-joined"}, "--join", "w2")
}

func TestTheDoctorFindsAWrongAdvertisedAddress(t *testing.T) {
	t.Parallel()
	for kind, address := range map[string]string{"loopback": "127.0.0.1", "advertise": "w1:7421"} {
		l := newLab(t, 1).startWorkers("--advertise", address)
		l.diagnosed([]string{kind})
	}
}

func TestTheDoctorWarnsOfMixedTiers(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.workers[0].startWorker().await("msg=ready")
	l.workers[1].startWorkerWith([]string{"WEFT_CPU=generic"}).await("msg=ready")
	l.workers[0].worker.await(joined)
	report := l.diagnosed(nil)
	if report.Workers[0].CPUTier == "generic" {
		t.Skip("this processor has only one tier")
	}
	if !hasFinding(report, "tiers") {
		t.Errorf("%+v", report)
	}
}

func TestAWorkerChecksItsOwnHealthAsInAnImage(t *testing.T) {
	t.Parallel()
	h, env := newLab(t, 1).workers[0], []string{"WEFT_HTTP=:7421"}
	h.startWorkerWith(env).await("msg=ready")
	h.start(env, "worker", "health", "--ready").output()
	h.worker.kill()
	if h.start(env, "worker", "health").wait() == nil {
		t.Error("a dead worker passed")
	}
}
