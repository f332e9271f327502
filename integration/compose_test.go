//go:build integration && linux

package integration

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/synth"
)

// buildDeployedImage builds the last stage of deploy/Dockerfile. The first needs
// an image from a registry, so what it would make is taken from this machine.
func buildDeployedImage(t *testing.T, tags ...string) {
	t.Helper()
	dockerfile, err := os.ReadFile("../deploy/Dockerfile")
	must(t, err)
	lastStage := string(dockerfile[strings.LastIndex(string(dockerfile), "\nFROM "):])
	root := t.TempDir()
	must(t, errors.Join(
		os.CopyFS(filepath.Join(root, "programs"), os.DirFS(filepath.Join(shared, "bin"))),
		os.MkdirAll(filepath.Join(root, "folders/cache"), 0o755),
		os.MkdirAll(filepath.Join(root, "etc/ssl/certs"), 0o755),
		os.WriteFile(filepath.Join(root, "etc/ssl/certs/ca-certificates.crt"), nil, 0o644),
		os.WriteFile(filepath.Join(root, "Dockerfile"), []byte("FROM scratch AS build\nCOPY . /"+lastStage), 0o644),
	))
	build := []string{"build", "--network", "none", root}
	for _, tag := range tags {
		build = append(build, "--tag", tag)
	}
	must(t, execute(exec.Command("docker", build...)))
	t.Cleanup(func() { must(t, execute(exec.Command("docker", append([]string{"image", "rm"}, tags...)...))) })
}

func TestTheComposeFileAnswersAPromptOnBothOfItsWorkers(t *testing.T) {
	t.Parallel()
	if unavailable != nil || *driverName != "docker" {
		t.Skip("this needs -driver docker")
	}
	project, dir := imageName()+"-deployed", t.TempDir()
	buildDeployedImage(t, project+"-worker", project+"-coordinator")
	file, model := filepath.Join(dir, "compose.yaml"), filepath.Join(dir, "tiny.gguf")
	must(t, execute(exec.Command("cp", "../deploy/compose.yaml", file)))
	must(t, execute(exec.Command("install", "-D", "-m", "444", keyFile, filepath.Join(dir, "secrets/cluster.key"))))
	must(t, synth.Tiny("llama").WriteFile(model))
	must(t, os.Chmod(model, 0o444))
	compose := func(args ...string) *exec.Cmd {
		return exec.Command("docker", append([]string{"compose", "--file", file, "--project-name", project}, args...)...)
	}
	t.Cleanup(func() { must(t, execute(compose("--profile", "tools", "down", "--volumes", "--timeout", "0"))) })

	must(t, execute(compose("up", "--detach", "--no-build")))
	output, err := compose("run", "--rm", "--volume", model+":/tiny.gguf:ro", "coordinator", "run", "--spread", "--json",
		"--model", "/tiny.gguf", "--worker-timeout", "20s", "--temperature", "0", "--max-tokens", "4", "Why is the sky blue?").CombinedOutput()
	if err != nil {
		logs, _ := compose("logs").CombinedOutput() // only to explain the failure
		t.Fatalf("%v: %s\n%s", err, output, logs)
	}
	// A worker is named after its host, and that after its container.
	ids, err := compose("ps", "--quiet", "worker").Output()
	must(t, err)
	computed := 0
	for id := range strings.FieldsSeq(string(ids)) {
		if strings.Contains(string(output), `"worker":"`+id[:12]) {
			computed++
		}
	}
	if computed != 2 {
		t.Errorf("%d of the workers %q computed the answer:\n%s", computed, ids, output)
	}
}
