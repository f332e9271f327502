package cli_test

import (
	"bufio"
	"bytes"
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
)

// living lists the processes, other than zombies, that have a variable set.
func living(variable string) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		if env, _ := os.ReadFile(file); bytes.Contains(env, []byte(variable+"\x00")) {
			pid, _ := strconv.Atoi(strings.Split(file, "/")[2])
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestKillingTheCoordinatorLeavesNoLocalWorker(t *testing.T) {
	mark := fmt.Sprint("ORPHAN_TEST=", os.Getpid())
	chat := exec.CommandContext(t.Context(), "coordinator", "run", "--local", "3", "--model", writeModel(t), "--json", "--max-tokens", "2", "--worker-timeout", "20s")
	chat.Env = append(os.Environ(), mark, "HOME="+t.TempDir(), "XDG_CACHE_HOME=", "XDG_CONFIG_HOME=")
	stdin, _ := chat.StdinPipe()
	stdout, _ := chat.StdoutPipe()
	if err := chat.Start(); err != nil {
		t.Fatal(err)
	}
	fmt.Fprintln(stdin, "hello")
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	others := append(living("_WEFT_RENDER_CHAT=1"), chat.Process.Pid) // the template's process must end too
	workers := slices.DeleteFunc(living(mark), func(pid int) bool { return slices.Contains(others, pid) })
	if len(workers) != 3 {
		t.Fatalf("the workers are %v", workers)
	}
	// One is stopped, so that it cannot notice for itself.
	if err := syscall.Kill(workers[0], syscall.SIGSTOP); err != nil {
		t.Error(err)
	}
	if err := chat.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = chat.Wait() // it was killed
	for deadline := time.Now().Add(20 * time.Second); len(living(mark)) > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%v live on", living(mark))
		}
	}
}
