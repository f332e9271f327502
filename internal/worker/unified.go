package worker

import (
	"slices"
	"sync"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/host"
)

// leastShare is the part of a unified memory that each device is advertised with at least.
const leastShare = 16

// unifiedMemory is the account of the host's memory, where more than the CPU uses it.
// Any of its devices may take all that is free. They advertise shares that do not
// overlap, so that no sum counts a byte twice.
type unifiedMemory struct {
	limit  int64
	chosen bool // the user set the limit
	// carved is what the firmware has set aside for a GPU, and the system does not see.
	carved int64

	mu   sync.Mutex
	used int64
}

// usesHostMemory also knows an rpc-server that someone else started on ggml's CPU back
// end, which reports exactly the host's.
func usesHostMemory(info devices.Info) bool {
	return info.Unified || info.Kind == "ggml" && info.Memory == host.InstalledMemory()
}

// unify gives one account to the devices that share the host's memory, if any but the CPU does.
func (w *Worker) unify() {
	u := &unifiedMemory{limit: w.cfg.Memory, chosen: w.cfg.Memory > 0}
	var members []*device
	for _, d := range w.devices {
		info := d.hardware.Info()
		if usesHostMemory(info) {
			w.unified = u
			if installed := host.InstalledMemory(); info.Memory > installed+installed/50 {
				u.carved = max(u.carved, info.Memory-installed)
			}
		} else if info.Kind != "cpu" {
			continue
		}
		members = append(members, d)
	}
	if w.unified == nil {
		return
	}
	if !u.chosen {
		u.limit = w.defaultLimit(host.ReadMemory().Total + u.carved)
	}
	for _, d := range members {
		d.unified, d.limit = u, min(d.limit, u.limit)
	}
}

// take counts bytes, which may be negative, unless they exceed the room that it returns.
func (u *unifiedMemory) take(bytes int64) (room int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if room = u.limit - u.used; bytes <= room {
		u.used += bytes
	}
	return room
}

// free is what both the limit and the system leave.
func (u *unifiedMemory) free() int64 {
	available := host.ReadMemory().Available + u.carved
	if !u.chosen {
		available = int64(usableShare * float64(available))
	}
	return min(u.take(0), available)
}

// claim is a device's advertisement, with all that it could have of a unified memory.
type claim struct {
	info *devices.Info
	used int64
}

// divide narrows the claims to shares. The first accelerator gets the most, and the CPU the rest.
func (u *unifiedMemory) divide(claims []claim) {
	slices.SortStableFunc(claims, func(a, b claim) int { return rank(a.info) - rank(b.info) })
	// taken is the part of the limit that other programs hold.
	free := u.free()
	taken := max(u.take(0)-free, 0)
	leastFree, leastTaken := free/leastShare, taken/leastShare
	for i, c := range claims {
		later := int64(len(claims) - 1 - i)
		ownFree := max(min(c.info.FreeMemory, free-later*leastFree), 0)
		ownTaken := max(min(c.info.Memory-c.used-ownFree, taken-later*leastTaken), 0)
		free, taken = free-ownFree, taken-ownTaken
		c.info.Memory, c.info.FreeMemory = c.used+ownFree+ownTaken, ownFree
		// A planner must not lend the CPU what the system cannot give it.
		c.info.Unified = c.info.Kind != "cpu" && u.carved == 0
	}
}

func rank(info *devices.Info) int {
	if info.Kind == "cpu" {
		return 1
	}
	return 0
}
