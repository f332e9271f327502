//go:build unix

package server

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func script(t *testing.T, dir, name, text string) Program {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+text), 0o700); err != nil {
		t.Fatal(err)
	}
	return Program(path)
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v, want one with %q", err, part)
		}
	}
}

func TestTheProgramIsFoundByEitherNameOrBySetting(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	_, err := Find("")
	wantError(t, err, "on PATH", "-DGGML_RPC=ON", "--ggml-server")
	_, err = Find(filepath.Join(dir, "absent"))
	wantError(t, err, "absent", "-DGGML_RPC=ON")

	for _, name := range []string{"rpc-server", "ggml-rpc-server"} {
		want := script(t, dir, name, "")
		if got, err := Find(""); got != want {
			t.Errorf("it found %q (%v), want %q", got, err, want)
		}
	}
	own := script(t, t.TempDir(), "own", "")
	if got, err := Find(string(own)); got != own {
		t.Errorf("it found %q (%v), want %q", got, err, own)
	}
}

func TestAProgramThatFailsIsQuoted(t *testing.T) {
	broken := script(t, t.TempDir(), "broken", "for i in 1 2 3 4 5 6 7 8; do echo line $i >&2; done; echo libvulkan is missing >&2; exit 127")
	_, listing := broken.List(t.Context(), "")
	_, opening := (&Opener{Program: broken, Hardware: Hardware{Name: "CPU"}, Threads: 1, Logger: slog.Default()}).Open(t.Context())
	for _, err := range []error{listing, opening} {
		if wantError(t, err, "exit status 127", "line 8 / libvulkan is missing"); err != nil && strings.Contains(err.Error(), "line 1") {
			t.Errorf("the error has the whole log: %v", err)
		}
	}
}

func TestAnUnknownDeviceIsRefusedWithThoseThatExist(t *testing.T) {
	program := script(t, t.TempDir(), "server", "echo '  Vulkan0: A (1 MiB, 1 MiB free)'; echo '  CPU: B (1 MiB, 1 MiB free)'")
	_, err := program.List(t.Context(), "vulkan7")
	wantError(t, err, `no device "vulkan7"`, "ggml:Vulkan0, ggml:CPU")
}

func TestTheProgramGetsNoSecretNoDebuggerAndNoCoreFile(t *testing.T) {
	t.Setenv("WEFT_API_KEY", "secret")
	t.Setenv("GGML_VK_VISIBLE_DEVICES", "3")
	dir := t.TempDir()
	program := script(t, dir, "server", `echo "  CPU: $WEFT_API_KEY,$GGML_VK_VISIBLE_DEVICES,$GGML_NO_BACKTRACE,$(ulimit -c),$(echo *) (1 MiB, 1 MiB free)"`)
	if got, err := program.List(t.Context(), ""); err != nil || got[0].Description != ",3,1,0,server" {
		t.Errorf("it reports %v (%v)", got, err)
	}
}

func TestAnotherProgramOnThePortIsNotTakenForTheServer(t *testing.T) {
	other, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	dir := t.TempDir()
	server, err := launch(script(t, dir, "server", "until [ -e dialled ]; do sleep 0.01; done; echo Failed to create server socket >&2").command())
	if err != nil {
		t.Fatal(err)
	}
	_, err = starting{server: server, dial: func() (net.Conn, error) {
		defer script(t, dir, "dialled", "")
		return net.Dial("tcp", other.Addr().String())
	}}.await(t.Context())
	wantError(t, err, "Failed to create server socket")
}

func TestAProbeIsForgottenWhenWhatItTriedChanges(t *testing.T) {
	root := t.TempDir()
	bin, lib := filepath.Join(root, "bin"), filepath.Join(root, "lib")
	for _, dir := range []string{bin, lib} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	o := &Opener{Program: script(t, bin, "server", ""), Hardware: Hardware{Name: "Vulkan0", Description: "A"}}
	library := script(t, lib, "libggml-vulkan.so", "")
	for _, c := range []struct {
		what    string
		change  func()
		matters bool
	}{
		{"the threads", func() { o.Threads++ }, false},
		{"another program", func() { script(t, bin, "llama-server", "") }, false},
		{"the program", func() { script(t, bin, "server", "newer") }, true},
		{"a library", func() { _ = os.Chtimes(string(library), time.Time{}, time.Unix(1, 0)) }, true},
		{"a new back end", func() { script(t, bin, "ggml-cuda.dll", "") }, true},
		{"the card", func() { o.Hardware.Description = "B" }, true},
		{"a variable", func() { t.Setenv("GGML_VK_DISABLE_F16", "1") }, true},
	} {
		before := o.identity(0)
		if c.change(); (o.identity(0) != before) != c.matters {
			t.Errorf("a change of %s should matter: %t", c.what, c.matters)
		}
	}
}
