//go:build integration && linux

package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// namespaces makes each host, and the bridge between them, a set of Linux
// namespaces. They have no names and only processes hold them, so nothing
// outlasts the tests, however those end.
type namespaces struct {
	bridge  string
	holders map[*host]string
}

func checkNamespaces() error {
	for _, tool := range []string{"ip", "tc", "nft", "unshare", "nsenter"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("install iproute2, nftables and util-linux: %w", err)
		}
	}
	if err := execute(exec.Command("unshare", "--net", "--mount", "true")); err != nil {
		return fmt.Errorf("no Docker engine answers, and making namespaces needs root: %w", err)
	}
	return nil
}

func newNamespaces(l *lab) *namespaces {
	t, dir := l.t, l.t.TempDir()
	names := "127.0.0.1 localhost\n"
	for i, h := range l.hosts() {
		h.ip, h.cacheDir, h.smallDir = fmt.Sprintf("10.77.0.%d", 10+i), filepath.Join(dir, "cache"), filepath.Join(dir, "small")
		names += h.ip + " " + h.name + "\n"
	}
	must(t, os.WriteFile(filepath.Join(dir, "hosts"), []byte(names), 0o644))
	// All workers remember the same speeds. One that timed itself during other tests could get no share of a model.
	speeds := filepath.Join(shared, "speeds")
	must(t, os.MkdirAll(speeds, 0o700))
	bridge := hold(t, dir, "ip link add br0 up type bridge mcast_snooping 0")
	n := &namespaces{bridge: bridge, holders: map[*host]string{}}
	for _, h := range l.hosts() {
		n.holders[h] = hold(t, dir, fmt.Sprintf(`
			echo %[1]s > /proc/sys/kernel/hostname
			mount --bind hosts /etc/hosts
			mkdir -p cache small
			mount -t tmpfs tmpfs cache
			mkdir cache/v1
			ln -s %[4]s cache/v1/speeds
			mount -t tmpfs -o size=256k tmpfs small
			ip link set lo up
			ip link add eth0 up type veth peer name to-%[1]s netns %[3]s
			ip address add %[2]s/24 dev eth0
			nsenter --target %[3]s --net ip link set to-%[1]s up master br0`, h.name, h.ip, bridge, speeds))
	}
	return n
}

// hold runs a script in new namespaces, and returns the id of a process that
// stays in them until its input closes.
func hold(t *testing.T, dir, script string) string {
	t.Helper()
	var problems strings.Builder
	cmd := exec.Command("unshare", "--net", "--mount", "--uts", "sh", "-ec", script+"\necho; exec cat")
	cmd.Dir, cmd.Stderr = dir, &problems
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	if _, err := output.Read(make([]byte, 1)); err != nil {
		t.Fatalf("making a host: %v: %s", cmd.Wait(), &problems)
	}
	t.Cleanup(func() {
		_ = input.Close()
		_ = cmd.Wait()
	})
	return strconv.Itoa(cmd.Process.Pid)
}

func (n *namespaces) command(h *host, _ string, env, args []string) *exec.Cmd {
	cmd := exec.Command("nsenter", slices.Concat([]string{"--target", n.holders[h], "--net", "--mount", "--uts"}, args)...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH")}, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (*namespaces) signal(p *process, sig syscall.Signal) error { return p.cmd.Process.Signal(sig) }

// namespaces skips a test that needs what only this driver can do.
func (l *lab) namespaces() *namespaces {
	n, ok := l.driver.(*namespaces)
	if !ok {
		l.t.Skip("this needs -driver namespaces")
	}
	return n
}

// setPort changes the bridge's end of a host's cable.
func (n *namespaces) setPort(h *host, settings ...string) {
	must(h.lab.t, execute(exec.Command("nsenter", append([]string{"--target", n.bridge, "--net", "ip", "link", "set", "to-" + h.name}, settings...)...)))
}

// dial makes a TCP connection from within a host.
func (n *namespaces) dial(ctx context.Context, h *host, address string) (net.Conn, error) {
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	away, awayErr := os.Open("/proc/" + n.holders[h] + "/ns/net")
	defer home.Close()
	defer away.Close()
	if err = errors.Join(err, awayErr); err == nil {
		err = unix.Setns(int(away.Fd()), unix.CLONE_NEWNET)
	}
	if err != nil {
		runtime.UnlockOSThread()
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	// The thread must live on if it can, since the programs that it has started die with it.
	if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
		runtime.UnlockOSThread()
	}
	return conn, err
}
