//go:build integration && linux

package integration

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// driver makes hosts on one network that has no route out. Each has its address
// on eth0, and knows the others by name.
type driver interface {
	// command runs a program on a host; id names it to signal.
	command(h *host, id string, env, args []string) *exec.Cmd
	signal(p *process, sig syscall.Signal) error
}

// lab is one test's hosts.
type lab struct {
	t      *testing.T
	driver driver
	// desk is for coordinators. The workers' hosts are named w1, w2 and so on.
	desk    *host
	workers []*host
	// logDir, if set, takes the programs' logs, where there are too many for the test's own.
	logDir string
}

// host is one machine.
type host struct {
	lab      *lab
	name, ip string
	// Each is a tmpfs, and the small one holds 256 KiB.
	cacheDir, smallDir string
	// worker is the last that startWorker started here.
	worker *process
}

// newLab makes a desk and n hosts for workers, on which nothing runs yet. They
// go when the test ends.
func newLab(t *testing.T, n int) *lab {
	t.Helper()
	if unavailable != nil {
		t.Skip(unavailable)
	}
	l := &lab{t: t}
	l.desk = &host{lab: l, name: "desk"}
	for i := range n {
		l.workers = append(l.workers, &host{lab: l, name: "w" + strconv.Itoa(i+1)})
	}
	if *driverName == "docker" {
		l.driver = newContainers(l)
	} else {
		l.driver = newNamespaces(l)
	}
	return l
}

func (l *lab) hosts() []*host { return append([]*host{l.desk}, l.workers...) }

func (l *lab) host(name string) *host {
	i := slices.IndexFunc(l.workers, func(h *host) bool { return h.name == name })
	if i < 0 {
		l.t.Fatalf("there is no host %q", name)
	}
	return l.workers[i]
}

// startWorkers starts a worker on every host for one, and waits for them all.
func (l *lab) startWorkers(flags ...string) *lab {
	l.t.Helper()
	for _, h := range l.workers {
		h.startWorker(flags...).await("msg=ready")
	}
	return l
}

// startWorker starts a worker that joins w1, unless it is w1.
func (h *host) startWorker(flags ...string) *process {
	return h.startWorkerWith(nil, flags...)
}

func (h *host) startWorkerWith(env []string, flags ...string) *process {
	args := []string{"--key-file", keyFile, "--threads", "1", "--cache-dir", h.cacheDir}
	if h.name != "w1" {
		args = append(args, "--join", "w1")
	}
	h.worker = h.start(env, "worker", append(args, flags...)...)
	return h.worker
}

// start runs "worker" or "coordinator" until it ends or the test does.
func (h *host) start(env []string, program string, args ...string) *process {
	env = append([]string{"HOME=" + h.cacheDir}, env...)
	return startProcess(h, env, append([]string{filepath.Join(shared, "bin", program)}, args...))
}

// tool runs a command line of ip, tc or nft.
func (h *host) tool(format string, values ...any) {
	h.lab.t.Helper()
	must(h.lab.t, execute(h.lab.driver.command(h, "tool", nil, strings.Fields(fmt.Sprintf(format, values...)))))
}

// drop silently discards the incoming packets that an nftables expression matches.
func (h *host) drop(match string) {
	h.lab.t.Helper()
	h.tool("nft add table ip faults ; add chain ip faults in { type filter hook input priority 0 ; } ; add rule ip faults in %s drop", match)
}

// cut stops all packets between this host and others, both ways.
func (h *host) cut(others ...*host) {
	h.lab.t.Helper()
	var addresses []string
	for _, other := range others {
		addresses = append(addresses, other.ip)
	}
	h.drop("ip saddr { " + strings.Join(addresses, " , ") + " }")
	for _, other := range others {
		other.drop("ip saddr " + h.ip)
	}
}

// partition cuts this host off from all others.
func (h *host) partition() {
	h.lab.t.Helper()
	h.cut(slices.DeleteFunc(h.lab.hosts(), func(other *host) bool { return other == h })...)
}

// heal undoes every drop, cut and partition.
func (l *lab) heal() {
	l.t.Helper()
	for _, h := range l.hosts() {
		h.tool("nft add table ip faults ; delete table ip faults")
	}
}

// throttle limits what hosts send to a rate such as "1mbit", until lift is called.
func throttle(rate string, hosts ...*host) (lift func()) {
	set := func(shape string) {
		for _, h := range hosts {
			h.tool("tc qdisc replace dev eth0 root tbf %s", shape)
		}
	}
	set("rate " + rate + " burst 4kb limit 12kb")
	// Removing the queue would drop what is in it.
	return func() { set("rate 10gbit burst 1mb limit 4mb") }
}
