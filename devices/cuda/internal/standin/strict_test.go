//go:build cuda && linux && amd64

package standin

import (
	"cmp"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The cases of testdata/client.cpp. An answer is a CUresult or a word of memory,
// where −1 is poison.
var cases = []struct{ name, settings, ptx, answer, complaint string }{
	{name: "kernel", answer: "63"},
	{name: "fresh_memory", answer: "-1"},
	{name: "no_context", answer: "201", complaint: "no current context"},
	{name: "other_context", answer: "400", complaint: "another context"},
	{name: "destroyed_stream", answer: "400", complaint: "destroyed"},
	{name: "too_many_threads", answer: "1", complaint: "at most 128 threads"},
	{name: "empty_grid", answer: "1", complaint: "a grid of 0"},
	{name: "tall_grid", answer: "1", complaint: "65536"},
	{name: "too_much_shared", answer: "1", complaint: "at most 48640"},
	{name: "allowed_shared", answer: "0"},
	{name: "impossible_shared", answer: "1", complaint: "bytes of shared memory"},
	{name: "right_arguments", answer: "0"},
	{name: "short_arguments", answer: "1", complaint: "takes 16 bytes"},
	{name: "kernel", ptx: "stale", answer: "218", complaint: "24 bytes in the PTX"},
	{name: "long_copy", answer: "1", complaint: "leave their allocation"},
	{name: "double_free", answer: "1", complaint: "not the start of an allocation"},
	{name: "free_in_flight", answer: "700", complaint: "outside any allocation"},
	{name: "last_write", answer: "0"},
	{name: "write_past", answer: "700", complaint: "just outside"},
	{name: "write_before", answer: "700", complaint: "just outside"},
	{name: "read_past", answer: "700", complaint: "outside any allocation"},
	{name: "sticky_fault", answer: "700", complaint: "outside any allocation"},
	{name: "misaligned_vector", answer: "700", complaint: "misaligned"},
	{name: "shared_past", answer: "700", complaint: "outside any allocation"},
	{name: "fresh_shared", answer: "-1"},
	{name: "barrier", answer: "33"},
	{name: "no_barrier", answer: "1"},
	{name: "shuffle", answer: "39"},
	{name: "divergent_shuffle", answer: "700", complaint: "deadlock"},
	{name: "copy_waited", answer: "7"},
	{name: "copy_not_waited", answer: "-1"},
	{name: "tile_kept", answer: "0"},
	{name: "tile_changed", answer: "700", complaint: "a tile changed"},
	{name: "early_start", answer: "3"},
	{name: "early_read", answer: "-1"},
	{name: "early_write", answer: "700", complaint: "before the wait"},
	{name: "early_start_without_wait", answer: "700", complaint: "never waits"},
	{name: "synchronised", answer: "3"},
	{name: "not_synchronised", answer: "-1"},
	{name: "staging_reused", answer: "2"},
	{name: "unordered_streams", answer: "-1"},
	{name: "ordered_streams", answer: "3"},
	{name: "graph_captured", answer: "-1"},
	{name: "graph_replayed", answer: "3"},
	{name: "wait_in_capture", answer: "900", complaint: "being captured"},
	{name: "timing", answer: "801", complaint: "no speed figure"},
	{name: "allocate", answer: "0"},
	{name: "allocate", settings: "memory=1000000", answer: "2"},
	{name: "allocate_twice", settings: "fail:cuMemAlloc=2@1", answer: "0"},
	{name: "allocate_twice", settings: "lose:cuMemAlloc=719@1", answer: "719"},
	{name: "kernel", settings: "devices=0", answer: "100"},
	{name: "kernel", settings: "version=12020", answer: "222"},
	{name: "kernel", settings: "arch=86", answer: "218", complaint: "cannot run on sm_86"},
}

func buildClient(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	var modules []Module
	for _, name := range []string{"probe", "stale"} {
		m, err := ReadModule("testdata/"+name+".ptx", filepath.Join(root(), "testdata", "probe.cu"))
		if err != nil {
			t.Fatal(err)
		}
		modules = append(modules, m)
	}
	if err := Build(dir, modules); err != nil {
		t.Fatal(err)
	}
	args := append(toolkitFlags(), "testdata/client.cpp", filepath.Join(dir, "libcuda.so.1"), "-o", filepath.Join(dir, "client"))
	if output, err := exec.Command("g++", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return dir
}

func TestTheStandInIsAsStrictAsADriver(t *testing.T) {
	dir := buildClient(t)
	ask := func(t *testing.T, name, settings, ptx string) (answer, complaints string) {
		t.Helper()
		var stderr strings.Builder
		client := exec.Command(filepath.Join(dir, "client"), name, "testdata/"+cmp.Or(ptx, "probe")+".ptx")
		client.Env, client.Stderr = Environ(dir, settings), &stderr
		output, err := client.Output()
		if err != nil {
			t.Fatalf("%v\n%s", err, &stderr)
		}
		return string(output), stderr.String()
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			answer, complaints := ask(t, c.name, c.settings, c.ptx)
			if answer != c.answer || !strings.Contains(complaints, c.complaint) || c.complaint == "" && complaints != "" {
				t.Errorf("got %s and %q, want %s and %q", answer, complaints, c.answer, c.complaint)
			}
		})
	}
	report, _ := ask(t, "leak", "", "")
	for _, line := range []string{"live:device_bytes 1000\n", "live:pinned_bytes 64\n", "live:stream 2\n", "live:context 1\n"} {
		if !strings.Contains(report, line) {
			t.Errorf("the report lacks %q:\n%s", line, report)
		}
	}
}
