//go:build integration && linux

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

const pasteLine = `^ +worker --pair \S+$`

// archive builds the release archive for this platform, and returns its folder.
var archive = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(shared, "archive")
	build := exec.Command("make", "-C", "..", "archive", "ARCHIVE_DIR="+dir)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	return dir, execute(build)
})

// install runs the release's script on a host, whose home is empty. It returns a
// function that types a command there.
func (h *host) install() func(words ...string) *process {
	h.lab.t.Helper()
	dir, err := archive()
	must(h.lab.t, err)
	bin := filepath.Join(h.cacheDir, "bin")
	typed := func(words ...string) *process {
		p := startProcess(h, []string{"HOME=" + h.cacheDir, "PATH=" + bin + ":" + os.Getenv("PATH"), "WEFT_THREADS=1"}, words)
		_ = p.stdin.Close() // or `run` would wait for the rest of its prompt
		return p
	}
	typed("sh", filepath.Join(dir, "install.sh"), "--to", bin, dir).output()
	return typed
}

// command runs a program as a user would, with no flag about the cluster but those in words.
func (h *host) command(words ...string) *process {
	p := h.start([]string{"WEFT_THREADS=1", "WEFT_WORKER_TIMEOUT=4s"}, words[0], words[1:]...)
	_ = p.stdin.Close()
	return p
}

// invite returns a command that waits for a machine, and the words of the line that it prints.
func (h *host) invite(flags ...string) (*process, []string) {
	p := h.command(append([]string{"coordinator", "nodes", "--invite"}, flags...)...)
	return p, strings.Fields(p.await(pasteLine))
}

// pairWith has a guest's worker join this host's cluster, and returns that worker.
func (h *host) pairWith(guest *host) *process {
	inviter, line := h.invite()
	worker := guest.command(line...)
	inviter.output()
	return worker
}

// sees checks which workers `coordinator nodes` lists on this host.
func (h *host) sees(want ...string) *process {
	h.lab.t.Helper()
	p := h.command("coordinator", "nodes")
	var got []string
	for _, row := range strings.Split(strings.TrimSpace(p.output()), "\n")[1:] {
		got = append(got, strings.Fields(row)[0])
	}
	if !slices.Equal(slices.Compact(got), want) {
		h.lab.t.Fatalf("%s sees %q, and should see %q", h.name, got, want)
	}
	return p
}

func TestPairingTakesTwoFreshMachinesFromTheArchiveToAnAnswer(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.namespaces() // the install script needs a shell
	expected(t)
	l.desk.onlyAccept("7420 , 7421 , 5353")
	l.workers[0].onlyAccept("7420 , 5353")
	l.desk.tool("nft add rule inet wall in iif lo accept")
	first, second := l.desk.install(), l.workers[0].install()

	asking := first(slices.Concat([]string{"coordinator"}, question(), []string{"--json", "--invite"})...)
	second(strings.Fields(asking.await(pasteLine))...)

	if used := asking.answer().workers(); !slices.Equal(slices.Sorted(slices.Values(used)), []string{"desk", "w1"}) {
		t.Errorf("the answer was computed on %q", used)
	}
	if relayed := asking.matching(relaying); len(relayed) > 0 {
		t.Errorf("the workers do not reach each other: %s", relayed[0])
	}
}

func TestPairingLetsNobodyInWithAWrongUsedOrExpiredCode(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	guest, stranger := l.workers[0], l.workers[1]
	inviter, line := l.desk.invite()

	wrong, at := []byte(line[2]), len("p1-")
	if wrong[at] = 'a'; string(wrong) == line[2] {
		wrong[at] = 'b'
	}
	stranger.command("worker", "--pair", string(wrong)).failure("the code is not the one")

	guest.command(line...)
	inviter.output()
	stranger.command(line...).failure("has been used")

	inviter, expired := l.desk.invite("--invite-timeout", "100ms")
	inviter.failure("has expired")
	stranger.command(expired...).failure("has expired")

	// Nor does either code work when the port is open again.
	l.desk.invite()
	stranger.command(line...).failure("the code is not the one")
	stranger.command(expired...).failure("the code is not the one")

	stranger.sees("local-0")
	stranger.command("coordinator", "nodes", "--join", guest.name).failure("needs a cluster key")
	stranger.command("worker").await(`msg=ready .*address=127\.0\.0\.1:7420 key=false`)
	l.desk.sees("desk", "w1")
}

func TestPairingIsRememberedAndAThirdMachineJoinsLater(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	w1, w2 := l.workers[0], l.workers[1]
	for _, h := range l.hosts() {
		h.drop("udp dport 5353") // so that only what was saved can lead to the others
	}
	first := l.desk.pairWith(w1)
	second := w1.pairWith(w2)
	l.desk.sees("desk", "w1", "w2")
	l.desk.command("coordinator", "doctor").output() // its own worker is new to the others, which is no fault

	first.stop()
	l.desk.sees("desk", "w2")
	second.stop()
	l.desk.command("coordinator", "nodes").failure("cannot reach the cluster", w1.ip, w2.ip)

	w1.command("worker").await("msg=ready")
	w1.sees("w1").await("only this machine's worker answers")
	w2.command("worker").await(joined + ".*" + w1.ip)
	l.desk.sees("desk", "w1", "w2")

	l.desk.command("coordinator", "forget").output()
	l.desk.sees("local-0")
}

func TestPairingSurvivesANewAddressByMDNS(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.namespaces()
	w1 := l.workers[0]
	l.desk.pairWith(w1).stop()
	w1.tool("ip address flush dev eth0")
	w1.tool("ip address add 10.77.0.99/24 dev eth0")
	// With a seed it asks for nobody, so it is heard only if it answers the roll call.
	w1.command("worker", "--join", "10.77.0.98").await("msg=ready")
	l.desk.command("coordinator", "nodes", "--mdns=false").failure("cannot reach the cluster")
	l.desk.sees("desk", "w1")
	l.desk.command("coordinator", "nodes", "--mdns=false").output()
}

func TestAKeyFileAloneFindsItsWorkersByMDNS(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	l.desk.command("coordinator", "nodes", "--key-file", keyFile).failure("found no worker")
	l.workers[0].startAlone("--key-file", keyFile).await("by mDNS")
	if listed := l.desk.command("coordinator", "nodes", "--key-file", keyFile).output(); !strings.Contains(listed, "\nw1 ") || strings.Contains(listed, "\ndesk ") {
		t.Errorf("nodes lists:\n%s", listed)
	}
}

// stop is Ctrl-C, and waits for the program to end.
func (p *process) stop() {
	p.host.lab.t.Helper()
	p.signal(syscall.SIGINT)
	p.output()
}
