//go:build conformance

package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func init() {
	supplies["RPC_SERVER_VULKAN"] = "a ggml-rpc-server built with -DGGML_VULKAN=ON, on a machine with a Vulkan driver (Mesa's lavapipe will do)"
}

// onLocal is a greedy run of the real model on one local worker.
func onLocal(t *testing.T, prompt string, tokens int, flags ...string) []string {
	t.Helper()
	return append([]string{
		"run", prompt, "--model", supplied(t, "CONFORMANCE_GGUF"), "--local", "1", "--context", "256", "--temperature", "0", "--draft", "0",
		"--max-tokens", strconv.Itoa(tokens), "--worker-timeout", "1m", "--cache-dir", filepath.Join(scratch, "ggml-cache"),
	}, flags...)
}

func startedFrom(program string) []string {
	return []string{"--devices", "ggml", "--ggml-server", program}
}

const storyPrompt = "Tell a long story about a lighthouse."

func TestAWorkersOwnRPCServerGivesTheCPUsText(t *testing.T) {
	want := coordinator[answer](t, onLocal(t, storyPrompt, 64, "--devices", "cpu")...)
	got := coordinator[answer](t, onLocal(t, storyPrompt, 64, startedFrom(supplied(t, "RPC_SERVER_V7"))...)...)
	if len(want.Tokens) != 64 || got.Text != want.Text {
		t.Errorf("the text is\n%q, and on the CPU\n%q", got.Text, want.Text)
	}
}

// The prompt is long enough for its products to go to BLAS.
func TestAWorkersOwnRPCServerUsesBLASBesideTheCPU(t *testing.T) {
	prompt := strings.Repeat("The sea was calm that night. ", 8) + "The capital of France is"
	checkCapital(t, "ggml:BLAS", onLocal(t, prompt, 4, append(startedFrom(supplied(t, "RPC_SERVER_BLAS")), "--raw")...))
}

func checkCapital(t *testing.T, device string, args []string) {
	t.Helper()
	got := coordinator[struct {
		Text   string
		Splits []struct{ Device string }
	}](t, args...)
	if !strings.Contains(got.Text, "Paris") || len(got.Splits) != 1 || got.Splits[0].Device != device {
		t.Errorf("the answer is %+v", got)
	}
}

func TestAWorkersOwnRPCServerAnswersOnVulkan(t *testing.T) {
	t.Setenv("GGML_VK_VISIBLE_DEVICES", "0") // else ggml passes over a software driver
	flags := startedFrom(supplied(t, "RPC_SERVER_VULKAN"))
	checkCapital(t, "ggml:Vulkan0", onLocal(t, "The capital of France is", 4, append(flags, "--raw", "--batch", "16")...))
}

func TestKillingAWorkersOnlyRPCServerIsAPause(t *testing.T) {
	// The script tells the latest server's process id.
	dir := t.TempDir()
	script, pidFile := filepath.Join(dir, "server"), filepath.Join(dir, "pid")
	must(t, os.WriteFile(script, fmt.Appendf(nil, "#!/bin/sh\nprintf $$ >%q\nexec %q \"$@\"\n", pidFile, supplied(t, "RPC_SERVER_V7")), 0o700))
	args := onLocal(t, storyPrompt, 64, startedFrom(script)...)
	want := coordinator[answer](t, args...)

	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), filepath.Join(scratch, "coordinator"), args...)
	cmd.Stderr = &log
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	start := make([]byte, 20)
	_, err = io.ReadFull(stdout, start)
	must(t, err)
	text, err := os.ReadFile(pidFile)
	must(t, err)
	var pid int
	must(t, json.Unmarshal(text, &pid))
	server, err := os.FindProcess(pid)
	must(t, err)
	must(t, server.Kill())
	rest, _ := io.ReadAll(stdout) // Wait reports what went wrong
	if err := cmd.Wait(); err != nil || !strings.Contains(log.String(), "planning again") {
		t.Fatalf("it ended with %v, and should have recovered:\n%s", err, &log)
	}
	if got := string(slices.Concat(start, rest)); strings.TrimSpace(got) != strings.TrimSpace(want.Text) {
		t.Errorf("the text is\n%q, and undisturbed\n%q", got, want.Text)
	}
}
