package host

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// system reads the files of /proc and /sys. One that is missing is empty.
type system struct{ root fs.FS }

var thisSystem = system{os.DirFS("/")}

// Describe counts cores within the affinity mask and the cgroup's quota.
func Describe() Machine { return thisSystem.describe(allowedCPUs()) }

// UsableCores names each physical core that the process may use by its first thread.
func UsableCores() []int { return thisSystem.cores(allowedCPUs()) }

func allowedCPUs() (allowed []int) {
	var mask unix.CPUSet
	if unix.SchedGetaffinity(0, &mask) != nil {
		return nil
	}
	for cpu := 0; len(allowed) < mask.Count(); cpu++ {
		if mask.IsSet(cpu) {
			allowed = append(allowed, cpu)
		}
	}
	return allowed
}

// ID is the same for all containers on one running kernel. It is empty if it is not known.
func ID() string { return thisSystem.read("proc/sys/kernel/random/boot_id") }

// YieldCore lets another thread, of any process, have this core.
func YieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// ReadMemory reports memory within the cgroup's limit.
func ReadMemory() Memory { return thisSystem.memory() }

// InstalledMemory is the main memory that the system has, whatever this process may use.
func InstalledMemory() int64 {
	return number(field(thisSystem.read("proc/meminfo"), "MemTotal:")) << 10
}

func (s system) cores(allowed []int) (cores []int) {
	for _, cpu := range allowed {
		siblings := s.read(fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
		core := cpu
		_, _ = fmt.Sscanf(siblings, "%d", &core) // else it counts as a core of its own
		cores = append(cores, core)
	}
	slices.Sort(cores)
	return slices.Compact(cores)
}

func (s system) describe(allowed []int) Machine {
	count := int64(cmp.Or(len(s.cores(allowed)), runtime.NumCPU()))
	for _, dir := range s.cgroups("cpu") {
		quota, period, _ := strings.Cut(cmp.Or(s.read(dir+"/cpu.max"),
			s.read(dir+"/cpu.cfs_quota_us")+" "+s.read(dir+"/cpu.cfs_period_us")), " ")
		if number(quota) > 0 && number(period) > 0 {
			count = min(count, max(number(quota)/number(period), 1))
		}
	}
	return Machine{Processor: cmp.Or(field(s.read("proc/cpuinfo"), "model name"), runtime.GOARCH), Cores: int(count)}
}

func (s system) memory() Memory {
	info := s.read("proc/meminfo")
	m := Memory{Total: number(field(info, "MemTotal:")) << 10, Available: number(field(info, "MemAvailable:")) << 10}
	for _, dir := range s.cgroups("memory") {
		limit := number(cmp.Or(s.read(dir+"/memory.max"), s.read(dir+"/memory.limit_in_bytes")))
		if limit <= 0 || limit >= m.Total {
			continue
		}
		used := number(cmp.Or(s.read(dir+"/memory.current"), s.read(dir+"/memory.usage_in_bytes")))
		stat := s.read(dir + "/memory.stat")
		for _, reclaimable := range []string{"active_file ", "inactive_file "} {
			used -= number(cmp.Or(field(stat, "total_"+reclaimable), field(stat, reclaimable)))
		}
		m = Memory{Total: limit, Available: min(m.Available, limit, max(limit-used, 0))}
	}
	return m
}

// cgroups lists the folders of this process's group and its ancestors, in
// version 2's hierarchy and in version 1's for the controller.
func (s system) cgroups(controller string) (dirs []string) {
	for line := range strings.Lines(s.read("proc/self/cgroup")) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(parts) < 3 || parts[1] != "" && !strings.Contains(","+parts[1]+",", ","+controller+",") {
			continue
		}
		for group := path.Join("/", parts[2]); ; group = path.Dir(group) {
			dirs = append(dirs, path.Join("sys/fs/cgroup", parts[1], group))
			if group == "/" {
				break
			}
		}
	}
	return dirs
}

func (s system) read(name string) string {
	text, _ := fs.ReadFile(s.root, name)
	return strings.TrimSpace(string(text))
}

// field is the rest of the first line that starts with key.
func field(text, key string) string {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(value, ": \t\n")
		}
	}
	return ""
}

// number is the integer that text starts with, or 0.
func number(text string) int64 {
	digits, _, _ := strings.Cut(text, " ")
	n, _ := strconv.ParseInt(digits, 10, 64)
	return n
}
