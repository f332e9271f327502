//go:build integration && linux

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weft/weft/rpc"
)

// fakeSystemctl only notes which units run. One does not start while /run/broken exists.
const fakeSystemctl = `#!/bin/sh
case $1 in
start) [ -e /run/broken ] || touch "/run/$2" ;;
stop) rm -f "/run/$2" ;;
is-active) [ -e "/run/$2" ] && echo active || { echo inactive; exit 3; } ;;
esac
`

func TestAServiceRunsWithTheSavedClusterAndItsUnitHoldsNoSecret(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.namespaces()
	if _, err := os.Stat("/etc/systemd"); err != nil {
		t.Skip("this needs systemd's folders, though not that it runs")
	}
	l.workers[0].startWorker().await("msg=ready")
	h, home := l.workers[1], t.TempDir()
	h.tool("mount -t tmpfs tmpfs /run")
	h.tool("mount -t tmpfs tmpfs /etc/systemd")
	h.tool("mkdir -p /run/systemd/system /etc/systemd/system")
	must(t, os.WriteFile(filepath.Join(home, "systemctl"), []byte(fakeSystemctl), 0o755))
	key, err := rpc.ReadKey(keyFile)
	must(t, err)
	keyText, err := key.MarshalText()
	must(t, err)
	must(t, os.MkdirAll(filepath.Join(home, ".config/weft"), 0o700))
	cluster := fmt.Sprintf(`{"version":1,"key":%q,"addresses":["%s:7420"]}`, strings.TrimSpace(string(keyText)), l.workers[0].ip)
	must(t, os.WriteFile(filepath.Join(home, ".config/weft/cluster.json"), []byte(cluster), 0o600))

	env := []string{"HOME=" + home, "PATH=" + home + ":" + filepath.Join(shared, "bin") + ":" + os.Getenv("PATH"), "HF_TOKEN=hf_secret", "WEFT_THREADS=1"}
	expect := func(line, want string) string {
		t.Helper()
		output, _ := l.driver.command(h, "shell", env, []string{"sh", "-c", line + "; echo status $?"}).CombinedOutput() // it prints its status
		if !regexp.MustCompile("(?s)" + want).Match(output) {
			t.Fatalf("%s: want %s in:\n%s", line, want, output)
		}
		return string(output)
	}
	const nothingIsLeft = "find /etc/systemd/system ~/.config/weft -name 'weft-*'"

	expect("touch /run/broken; worker service install", "stopped at once.*status 1")
	expect("rm /run/broken; "+nothingIsLeft, "^status 0")
	expect("worker service install --pair p1-code@w1", "coordinator pair CODE.*status 1")
	expect("worker service install --name attic --drain-timeout 100s", "weft-worker is running.*status 0")
	expect("worker service install", "installed already.*status 1")
	unit := expect("cat /etc/systemd/system/weft-worker.service", "TimeoutStopSec=115\n")
	if strings.Contains(unit, "hf_secret") || strings.Contains(unit, strings.TrimSpace(string(keyText))) {
		t.Errorf("the unit holds a secret:\n%s", unit)
	}
	if _, err := exec.LookPath("systemd-analyze"); err == nil {
		expect("systemd-analyze verify --recursive-errors=no /etc/systemd/system/weft-worker.service", "^status 0")
	}

	// systemd gives the command none of the user's variables.
	command := regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(unit)[1]
	startProcess(h, nil, []string{"sh", "-c", "exec " + command}).await("msg=ready name=attic")
	l.workers[0].worker.await(joined + ".*" + h.ip)

	expect("coordinator service install --slots 2 && cat /etc/systemd/system/weft-server.service", "After=.* weft-worker.service.*status 0")
	expect("coordinator service remove && worker service remove", "weft-server is stopped.*weft-worker is stopped.*status 0")
	expect(nothingIsLeft, "^status 0")
	expect("worker service remove", "not installed.*status 1")
}
