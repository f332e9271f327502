//go:build integration && linux

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// containers makes each host a container of one Compose project.
type containers struct{ project string }

var projectCount atomic.Int64

func imageName() string { return filepath.Base(shared) }

func buildImage() error {
	context := filepath.Join(shared, "image")
	if err := fillImage(filepath.Join(context, "root")); err != nil {
		return err
	}
	return execute(exec.Command("docker", "build", "--network", "none", "--tag", imageName(), "--file", "testdata/Dockerfile", context))
}

func removeImage() { _ = exec.Command("docker", "image", "rm", imageName()).Run() }

// fillImage gathers the agent, and this machine's network tools with their libraries.
func fillImage(root string) error {
	files := map[string]string{}
	for _, tool := range []string{"ip", "tc", "nft"} {
		path, err := exec.LookPath(tool)
		if err != nil {
			return fmt.Errorf("install iproute2 and nftables: %w", err)
		}
		files["/tools/"+tool] = path
		libraries, _ := exec.Command("ldd", path).Output() // a static program has none
		for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
			files[library] = library
		}
	}
	for inside, outside := range files {
		if err := execute(exec.Command("install", "-D", outside, filepath.Join(root, inside))); err != nil {
			return err
		}
	}
	return goBuild(filepath.Join(root, "tools"), "./testdata/agent")
}

func newContainers(l *lab) *containers {
	t := l.t
	c := &containers{project: fmt.Sprintf("%s-%d", imageName(), projectCount.Add(1))}
	t.Cleanup(func() { must(t, execute(c.compose("down", "--timeout", "0"))) })
	up := []string{"up", "--detach"}
	for _, h := range l.hosts() {
		up = append(up, h.name)
	}
	must(t, execute(c.compose(up...)))
	for _, h := range l.hosts() {
		address, err := exec.Command("docker", "inspect", "--format", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", c.name(h)).Output()
		must(t, err)
		h.ip, h.cacheDir, h.smallDir = strings.TrimSpace(string(address)), "/cache", "/small"
		must(t, execute(c.command(h, "tool", nil, []string{"ip", "route", "delete", "default"})))
	}
	return c
}

func (c *containers) compose(args ...string) *exec.Cmd {
	cmd := exec.Command("docker", append([]string{"compose", "--file", "testdata/compose.yaml", "--project-name", c.project}, args...)...)
	cmd.Env = append(os.Environ(), "IMAGE="+imageName(), "SHARED="+shared)
	return cmd
}

func (c *containers) name(h *host) string { return c.project + "-" + h.name + "-1" }

func (c *containers) command(h *host, id string, env, args []string) *exec.Cmd {
	options := []string{"exec", "--interactive"}
	for _, variable := range env {
		options = append(options, "--env", variable)
	}
	return exec.Command("docker", slices.Concat(options, []string{c.name(h), "agent", "run", id}, args)...)
}

func (c *containers) signal(p *process, sig syscall.Signal) error {
	return execute(exec.Command("docker", "exec", c.name(p.host), "agent", "signal", p.id, strconv.Itoa(int(sig))))
}

// This needs no engine, and so checks a part of the Docker driver where it cannot run.
func TestTheImageHoldsAllThatItsToolsNeed(t *testing.T) {
	t.Parallel()
	if unavailable != nil || os.Geteuid() != 0 {
		t.Skip("this needs root, iproute2 and nftables")
	}
	root := t.TempDir()
	must(t, fillImage(root))
	for _, line := range []string{"run 1 ip link show lo", "run 2 tc qdisc show", "run 3 nft add table ip faults"} {
		cmd := exec.Command("/tools/agent", strings.Fields(line)...)
		cmd.Dir, cmd.Env = "/", []string{"PATH=/tools"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Cloneflags: syscall.CLONE_NEWNET}
		must(t, execute(cmd))
	}
}
