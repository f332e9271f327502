// Package deploy tests that the deployment files and their guides use the
// programs as they are. .ci/deploy checks the files' own formats.
package deploy

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/weft/weft/config"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/worker/monitor"
)

const (
	compose    = "compose.yaml"
	unit       = "systemd/weft-worker.service"
	kubernetes = "kubernetes/workers.yaml"
)

var files = []string{"Dockerfile", "Dockerfile.cuda", compose, unit, kubernetes, "../docs/guides/service.md"}

func find(t *testing.T, file, pattern string) [][]string {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	matches := regexp.MustCompile(pattern).FindAllStringSubmatch(strings.ReplaceAll(string(text), "\\\n", ""), -1)
	if len(matches) == 0 {
		t.Fatalf("%s has nothing like %s", file, pattern)
	}
	return matches
}

func TestEveryVariableIsAWorkerSettingWithAValidValue(t *testing.T) {
	for _, file := range files {
		for _, match := range find(t, file, `WEFT_([A-Z_]+)(?:(?:=|: |, value: )"?([\w/:.]+))?`) {
			if match[1] == "CPU" { // the CPU device's own
				continue
			}
			flags := pflag.NewFlagSet("", pflag.ContinueOnError)
			config.Bind(flags, new(cli.Worker))
			flag := flags.Lookup(strings.ReplaceAll(strings.ToLower(match[1]), "_", "-"))
			if flag == nil {
				t.Errorf("%s: WEFT_%s is no setting", file, match[1])
			} else if match[2] != "" {
				if err := flag.Value.Set(match[2]); err != nil {
					t.Errorf("%s: %s: %v", file, match[0], err)
				}
			}
		}
	}
}

func TestEveryCommandAndFlagExists(t *testing.T) {
	bin := t.TempDir()
	if output, err := exec.Command("go", "build", "-o", bin, "../cmd/...").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	// A program's name follows its folder, a guide's indent or prompt, or the tool that runs it.
	const command = `(?m)(?:/usr/local/bin/|^    (?:\w+\$ )?|--rm | -- )(worker|coordinator)\b([^#>|\n]*)`
	guides, err := filepath.Glob("../docs/guides/*.md")
	if err != nil || len(guides) == 0 {
		t.Fatalf("no guides: %v", err)
	}
	for _, file := range append(guides, "Dockerfile", "Dockerfile.cuda", compose, unit) {
		for _, match := range find(t, file, command) {
			words := strings.Fields(strings.NewReplacer(`"`, "", ",", "", "]", "").Replace(match[2]))
			usage := match[1]
			if len(words) > 0 && !strings.HasPrefix(words[0], "-") {
				usage += " " + words[0]
			}
			// Flags are parsed before --help is answered, and nothing else is done.
			output, err := exec.Command(filepath.Join(bin, match[1]), append(words, "--help")...).CombinedOutput()
			if err != nil || !strings.Contains(string(output), "Usage:\n  "+usage+" ") {
				t.Errorf("%s: %s: %v: %.200s", file, match[0], err, output)
			}
		}
	}
}

func TestEverySupervisorWaitsLongerThanTheDrain(t *testing.T) {
	duration := func(file, pattern string) time.Duration {
		match := find(t, file, pattern+`(\d+)(\w*)`)[0]
		d, err := time.ParseDuration(match[1] + cmp.Or(match[2], "s"))
		if err != nil {
			t.Fatal(err)
		}
		return d
	}
	for file, grace := range map[string]string{compose: "stop_grace_period: ", unit: "TimeoutStopSec=", kubernetes: "terminationGracePeriodSeconds: "} {
		if drain, wait := duration(file, `WEFT_DRAIN_TIMEOUT\D+`), duration(file, grace); wait <= drain {
			t.Errorf("%s kills after %s a worker that may drain for %s", file, wait, drain)
		}
	}
}

func TestKubernetesProbesAskWhatTheWorkerServes(t *testing.T) {
	for _, match := range find(t, kubernetes, `path: (/\w+)`) {
		if match[1] != monitor.HealthPath && match[1] != monitor.ReadyPath {
			t.Errorf("a probe asks for %s", match[1])
		}
	}
	served, probed := find(t, kubernetes, `WEFT_HTTP\D+(\d+)`)[0][1], find(t, kubernetes, `name: http, containerPort: (\d+)`)[0][1]
	if served != probed {
		t.Errorf("the worker serves port %s and the probes ask %s", served, probed)
	}
}
