package server_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/internal/llm/synth"
)

// rig runs the programs with the fake rpc-server, in a home of their own.
type rig struct {
	*testing.T
	dir, devices string
}

func (r rig) mark() string { return "FAKE_SERVER=" + r.dir }

func (r rig) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.Context(), program, append(args, "--devices", "ggml", "--threads", "1")...)
	cmd.Env = append(os.Environ(), r.mark(), "FAKE_DEVICES="+r.devices, "HOME="+r.dir, "XDG_CACHE_HOME=", "XDG_CONFIG_HOME=")
	return cmd
}

func (r rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(r.dir, name))
	return string(text)
}

func (r rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("it never came true that %s:\n%s", what, r.read("log"))
		}
	}
}

// living has the command lines of the rig's processes, other than zombies.
func (r rig) living() map[int]string {
	lines := map[int]string{}
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		pid, _ := strconv.Atoi(e.Name())
		if env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)); bytes.Contains(env, []byte(r.mark()+"\x00")) {
			line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			lines[pid] = strings.ReplaceAll(string(line), "\x00", " ")
		}
	}
	return lines
}

// server is the process that serves a device on one thread, or 0.
func (r rig) server(device string) int {
	for pid, line := range r.living() {
		if !strings.HasPrefix(line, "/bin/sh") && strings.Contains(line, "--device "+device+" --threads 1 ") {
			return pid
		}
	}
	return 0
}

func TestTheDeathOfTheOnlyRPCServerIsAPause(t *testing.T) {
	const tokens = 40
	r, model := rig{t, t.TempDir(), "CPU"}, filepath.Join(t.TempDir(), "tiny.gguf")
	r.check(synth.Tiny("llama").WriteFile(model))
	type answer struct {
		Tokens     []int32
		Recoveries int
	}
	run := func() (a answer, log string) {
		var out, errs bytes.Buffer
		cmd := r.command("coordinator", "run", "hello", "--local", "1", "--model", model, "--json", "--context", "128",
			"--temperature", "0", "--draft", "0", "--max-tokens", strconv.Itoa(tokens), "--worker-timeout", "20s")
		cmd.Stdout, cmd.Stderr = &out, &errs
		if err := cmd.Run(); err != nil {
			t.Fatalf("%v:\n%s", err, &errs)
		}
		r.check(json.Unmarshal(out.Bytes(), &a))
		r.eventually("the server ends with the coordinator", func() bool { return len(r.living()) == 0 })
		return a, errs.String()
	}
	const probing = "first start take longer"
	want, log := run()
	if len(want.Tokens) != tokens || want.Recoveries != 0 || !strings.Contains(log, probing) {
		t.Fatalf("the first answer is %+v, and the log:\n%s", want, log)
	}
	requests, err := strconv.Atoi(r.read("requests"))
	r.check(err)
	// Each token takes a request at least, and opening the device takes fewer than a dozen.
	for when, fuse := range map[string]int{"loading": 12, "answering": requests - tokens/2} {
		r.check(os.WriteFile(filepath.Join(r.dir, "fuse"), []byte(strconv.Itoa(fuse)), 0o600))
		got, log := run()
		if !slices.Equal(got.Tokens, want.Tokens) || when == "answering" && got.Recoveries == 0 {
			t.Errorf("after a death while %s the answer is\n%+v, want\n%+v", when, got, want)
		}
		if !strings.Contains(log, "GGML_ASSERT(fuse) failed") || strings.Contains(log, probing) {
			t.Errorf("after a death while %s, the log should quote the server and tell of no probe:\n%s", when, log)
		}
	}
}

func TestAWorkerOwnsAServerForEachDevice(t *testing.T) {
	r := rig{t, t.TempDir(), "Fake0 Fake1"}
	log, err := os.Create(filepath.Join(r.dir, "log"))
	r.check(err)
	defer log.Close()
	w := r.command("worker", "--listen", "127.0.0.1:0", "--mdns=false", "--memory", "16MiB")
	w.Stderr = log
	r.check(w.Start())
	r.eventually("the worker is ready", func() bool { return strings.Contains(r.read("log"), "msg=ready") })
	first, second := r.server("Fake0"), r.server("Fake1")
	if first == 0 || second == 0 || !strings.Contains(r.read("log"), `"offering a device" device=ggml:Fake1 model="a fake"`) {
		t.Fatalf("the servers are %d and %d:\n%s", first, second, r.read("log"))
	}

	t.Run("in a network of its own", func(t *testing.T) {
		trial := exec.Command("/bin/sh", "-c", ":")
		trial.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET}
		if err := trial.Run(); err != nil {
			t.Skipf("this user may not make namespaces: %v", err)
		}
		networks := map[string]bool{}
		for _, pid := range []int{w.Process.Pid, first, second} {
			network, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid))
			networks[network] = true
		}
		if len(networks) != 3 {
			t.Errorf("three processes have the networks %v:\n%s", networks, r.read("log"))
		}
	})

	r.check(syscall.Kill(first, syscall.SIGKILL))
	r.eventually("an idle server is started again", func() bool { return strings.Contains(r.read("log"), `is back" device=ggml:Fake0`) })
	if again := r.server("Fake0"); again == 0 || again == first || r.server("Fake1") != second {
		t.Errorf("the servers were %d and %d, and are %d and %d", first, second, again, r.server("Fake1"))
	}

	// One is stopped, so that it cannot notice for itself.
	r.check(syscall.Kill(second, syscall.SIGSTOP))
	r.check(w.Process.Kill())
	_ = w.Wait() // it was killed
	r.eventually("the servers end with the worker", func() bool { return len(r.living()) == 0 })
}
