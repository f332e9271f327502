package cluster

import (
	"log/slog"
	"time"

	"github.com/weft/weft/rpc"
	"github.com/weft/weft/split"
)

// DefaultTimeout is the default of [Config.Timeout].
const DefaultTimeout = 1500 * time.Millisecond

// Config says which workers to use, and how.
type Config struct {
	// Join has the addresses of one or more workers; the rest are found through
	// them. Key is their cluster key. If it is zero, [rpc.UserKey] is used, as by a
	// worker with no key file, and the workers must be on loopback.
	Join []string
	Key  rpc.Key
	// Local starts workers on this machine, in place of joining any.
	Local LocalWorkers

	// Spread uses every worker, not the fewest that fit. Local workers always are.
	Spread bool
	// Parallel is the way to share a graph among workers.
	Parallel split.Parallel
	// Streams is how many clients a graph may serve at once; see [split.Options].
	Streams int
	// Pins place tensors by name, in every graph.
	Pins []split.Pin

	// Timeout is how long a worker may be silent before it counts as lost. 0 is
	// [DefaultTimeout].
	Timeout time.Duration
	// Wait is how long a program waits for a worker to join, when those that are
	// left after a loss cannot hold it. It waits a second at least, even if Wait is
	// 0, and no longer than that for local workers, unless one is starting itself again.
	// It waits once: after that each run looks for workers and fails at once, until one
	// finds enough. Compile waits as long if no worker is left at all.
	Wait time.Duration
	// RebalanceAfter is how long a worker that joins or returns must stay, before a
	// program moves layers to it. 0 is [DefaultRebalanceAfter], and less is never.
	RebalanceAfter time.Duration

	// NoMirror keeps no copy of state on other workers, so that all of it is lost with
	// any of them. Local workers keep none either. See [Program.Mirror].
	NoMirror bool

	// CacheDir is where the hashes of weight files and measured speeds are
	// remembered, so that a warm start reads no weights. If empty they are not.
	CacheDir string
	// Progress, if set, is told how loading goes. Calls come one at a time.
	Progress func(Progress)
	// Logger, if set, hears of losses and recoveries.
	Logger *slog.Logger
}

// LocalWorkers describes worker processes on loopback. They are this program
// started again, and they end when it does, however it does. Each becomes a worker
// while packages are initialised, and never reaches main.
type LocalWorkers struct {
	Count int
	// Threads is the CPU threads of each. 0 is one for each core.
	Threads int
	// Memory limits each device of each, or all that share one memory, in bytes. 0 divides the machine's among them.
	Memory int64
	// Devices is what each offers: "cpu", "cuda", "cuda:N", "ggml", "ggml:NAME" or
	// "ggml:127.0.0.1:PORT". Empty is the CPU and every CUDA GPU.
	Devices []string
	// GGMLServer is the program that "ggml" starts. If empty, it is looked for on the path.
	GGMLServer string
}

// Progress is how many bytes of its weights one worker has.
type Progress struct {
	Worker      string
	Done, Total int64
	// Failed marks the last report of a load that stopped short.
	Failed bool
}
