package host

import (
	"testing"
	"testing/fstest"
)

func systemOf(files map[string]string) system {
	root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:   64 kB\nMemAvailable:  32 kB\n")}}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return system{root}
}

func TestLimitsComeFromTheTightestCgroup(t *testing.T) {
	for name, c := range map[string]struct {
		files  map[string]string
		cores  int
		memory Memory
	}{
		"no cgroup, two threads on one core": {map[string]string{
			"sys/devices/system/cpu/cpu0/topology/thread_siblings_list": "0,2",
			"sys/devices/system/cpu/cpu2/topology/thread_siblings_list": "0,2",
		}, 3, Memory{64 << 10, 32 << 10}},
		"version 2, limited by a parent": {map[string]string{
			"proc/self/cgroup":               "0::/a/b",
			"sys/fs/cgroup/a/b/cpu.max":      "max 100000",
			"sys/fs/cgroup/a/b/memory.max":   "max",
			"sys/fs/cgroup/a/cpu.max":        "250000 100000",
			"sys/fs/cgroup/a/memory.max":     "9000",
			"sys/fs/cgroup/a/memory.current": "5000",
			"sys/fs/cgroup/a/memory.stat":    "anon 1\ninactive_file 700\nactive_file 300",
		}, 2, Memory{9000, 5000}},
		"version 1, in a container": {map[string]string{
			"proc/self/cgroup":                            "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us":  "50000",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
			"sys/fs/cgroup/memory/memory.limit_in_bytes":  "8000",
			"sys/fs/cgroup/memory/memory.usage_in_bytes":  "1000",
		}, 1, Memory{8000, 7000}},
	} {
		s := systemOf(c.files)
		if cores, memory := s.describe([]int{0, 1, 2, 3}).Cores, s.memory(); cores != c.cores || memory != c.memory {
			t.Errorf("%s: got %d cores and %+v, want %d and %+v", name, cores, memory, c.cores, c.memory)
		}
	}
}

func TestMemoryIsResidentOnlyWhileUsed(t *testing.T) {
	resident := func() int64 { return number(field(thisSystem.read("proc/self/status"), "RssAnon:")) << 10 }
	const size, count, slack = 300_000, 200, 12 << 20
	var a Allocator
	defer a.Close()
	before := resident()
	var blocks [][]byte
	for range 2 * count {
		block, err := a.Alloc(size)
		if err != nil {
			t.Fatal(err)
		}
		blocks = append(blocks, block)
	}
	for _, block := range blocks[:count] {
		clear(block)
	}
	used := resident() - before
	for _, block := range blocks {
		a.Free(block)
	}
	if left := resident() - before; used < size*count-slack || used > size*count+slack || left > slack {
		t.Errorf("touching %d bytes made %d resident, and %d stayed after Free", size*count, used, left)
	}
}
