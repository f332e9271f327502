package cli

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/weft/weft/config"
	"github.com/weft/weft/graph"
)

// Every setting of both programs is declared in this package, since they share
// one config file and must know each other's keys.

// Output is the settings of every command.
type Output struct {
	JSON     bool       `flag:"json" help:"print JSON"`
	LogLevel slog.Level `flag:"log-level" default:"info" help:"log from this \x60LEVEL\x60 up: debug, info, warn or error"`
}

// Resources is what a worker offers.
type Resources struct {
	Devices    []string    `flag:"devices" help:"the \x60LIST\x60 of devices that a worker offers: cpu, cuda, cuda:N, ggml, ggml:NAME, ggml:127.0.0.1:PORT (default the CPU and all CUDA GPUs)"`
	GGMLServer string      `flag:"ggml-server" path:"true" help:"the \x60PROGRAM\x60 that the device ggml starts (default ggml-rpc-server or rpc-server on PATH)"`
	Threads    int         `flag:"threads" help:"a worker's CPU threads (default one for each core)"`
	Memory     config.Size `flag:"memory" help:"the \x60SIZE\x60 that a worker lets clients hold on each device, or on all that share one memory (default most of it)"`
}

// Cache says where weights and their hashes are kept.
type Cache struct {
	CacheDir string `flag:"cache-dir" path:"true" help:"the cache's \x60DIR\x60 (default weft in the user's cache folder)"`
}

// Dir is the cache's folder, or empty if the user has none.
func (c Cache) Dir() string {
	if base, err := os.UserCacheDir(); c.CacheDir == "" && err == nil {
		return filepath.Join(base, "weft")
	}
	return c.CacheDir
}

// Monitoring says where a worker serves HTTP.
type Monitoring struct {
	HTTP string `flag:"http" help:"the TCP \x60ADDR\x60 of the worker's /healthz, /readyz and /metrics (default none)"`
}

// Health is the settings of `worker health`.
type Health struct {
	Output
	Monitoring
	Ready bool `flag:"ready" flagonly:"true" help:"fail also while the worker drains"`
}

// Worker is the settings of the worker.
type Worker struct {
	Output
	Membership
	Resources
	Cache
	Monitoring
	Pair         string        `flag:"pair" help:"join the cluster that this \x60CODE\x60 is for, and save it; --invite on another machine prints one"`
	Listen       string        `flag:"listen" help:"the UDP \x60ADDR\x60 to listen on (default :7420 in a cluster, else 127.0.0.1:7420)"`
	Advertise    string        `flag:"advertise" help:"the \x60ADDR\x60 at which others reach this worker, if that is not its own"`
	Name         string        `flag:"name" help:"the worker's \x60NAME\x60 (default the host's)"`
	CacheSize    *config.Size  `flag:"cache-size" help:"the most \x60SIZE\x60 of weights to keep on disk; 0 keeps none (default by the disk's free space)"`
	ModelsDir    string        `flag:"models-dir" path:"true" help:"a \x60DIR\x60 with this machine's own copies of model files"`
	DrainTimeout time.Duration `flag:"drain-timeout" default:"60s" help:"how long to go on after SIGTERM, while clients move their work"`
}

// Prune is the settings of `worker cache prune`.
type Prune struct {
	Output
	Cache
	Keep config.Size `flag:"keep" flagonly:"true" help:"keep this \x60SIZE\x60 of the most recently used weights"`
}

// Cluster is the settings of a command that reaches workers.
type Cluster struct {
	Membership
	Resources
	Cache
	Inviting
	Invite         bool          `flag:"invite" flagonly:"true" help:"first print a line that adds another machine, wait for it, and use every worker"`
	NoWorker       bool          `flag:"no-worker" help:"start no worker on this machine for the saved cluster"`
	Local          int           `flag:"local" help:"start \x60N\x60 workers on this machine, and use all of them"`
	Spread         bool          `flag:"spread" help:"use every worker, not the fewest that fit"`
	Parallel       string        `flag:"parallel" default:"auto" help:"the \x60WAY\x60 to share a model among workers: auto, layers or tensor"`
	Place          []string      `flag:"place" whole:"true" help:"pin tensors by name, as \x60PATTERN=DEVICE\x60; may repeat"`
	WorkerTimeout  time.Duration `flag:"worker-timeout" default:"1.5s" help:"how long a worker may be silent before it counts as lost"`
	Wait           time.Duration `flag:"wait" default:"30s" help:"how long to wait for a worker when the survivors cannot hold the model"`
	RebalanceAfter time.Duration `flag:"rebalance-after" default:"10s" help:"how long a worker that joins must stay before layers move to it; 0 is never"`
	NoMirror       bool          `flag:"no-mirror" help:"keep no copy of the cache on other workers, so that a loss computes every text again"`
}

// DefaultModel is small enough to try weft with.
const DefaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

// Source names a model.
type Source struct {
	Model string `flag:"model" short:"m" help:"a GGUF file, a Hugging Face folder, or a hub \x60NAME\x60 such as owner/repo:Q4_K_M"`
}

// Model says which model to load, and how.
type Model struct {
	Source
	Loading
	LoRA string `flag:"lora" path:"true" help:"merge the LoRA adapter in this GGUF \x60FILE\x60 or PEFT folder into the weights"`
}

// Loading says how to load a model.
type Loading struct {
	Quantize *graph.Type `flag:"quantize" help:"convert unquantised weights to this \x60TYPE\x60 at load: q8_0 or q4_0"`
	Context  int         `flag:"context" help:"the most tokens in a sequence (default the model's, as far as memory allows)"`
	Batch    int         `flag:"batch" help:"the most tokens computed in one step (default 256)"`
	KVType   *graph.Type `flag:"kv-type" help:"the \x60TYPE\x60 of the attention cache: f16 or q8_0 (default f16)"`
}

// Vision says how to load a model's image encoder.
type Vision struct {
	MMProj      string `flag:"mmproj" path:"true" help:"the image encoder's GGUF \x60FILE\x60 (default the model's own, or the mmproj file beside it)"`
	ImageTokens int    `flag:"image-tokens" help:"the most tokens that an image takes, where the model can choose (default the model's, at most 1280 for Qwen)"`
}

// Speculation says where draft tokens come from.
type Speculation struct {
	Draft      int    `flag:"draft" default:"7" help:"check up to \x60N\x60 draft tokens in each step; 0 is none"`
	DraftModel string `flag:"draft-model" help:"draft with the small model of this \x60NAME\x60, and not from the text so far"`
}

// Run is the settings of `coordinator run`.
type Run struct {
	Output
	Cluster
	Model
	Speculation
	Vision
	Image       []string `flag:"image" whole:"true" flagonly:"true" help:"show the model the image in this \x60FILE\x60, before the first message; may repeat"`
	System      string   `flag:"system" help:"the system prompt's \x60TEXT\x60"`
	NoHistory   bool     `flag:"no-history" help:"neither read nor save the history of what is typed in a chat"`
	Raw         bool     `flag:"raw" help:"continue the prompt as it is, without the chat template"`
	MaxTokens   int      `flag:"max-tokens" help:"stop an answer after this many tokens (default only at its end)"`
	Temperature *float64 `flag:"temperature" help:"0 is greedy (default the model's, else 0.8)"`
	TopK        *int     `flag:"top-k" help:"sample from this many of the likeliest tokens; 0 is all (default the model's, else 40)"`
	TopP        *float64 `flag:"top-p" help:"sample from the likeliest tokens that hold this share (default the model's, else 0.95)"`
	MinP        *float64 `flag:"min-p" help:"drop tokens less likely than this share of the best (default the model's, else 0.05)"`
	Seed        *uint64  `flag:"seed" help:"makes sampling repeat (default random)"`
}

// GraphRun is the settings of `coordinator graph run`.
type GraphRun struct {
	Output
	Cluster
	Input []string `flag:"input" whole:"true" flagonly:"true" help:"an input, as \x60NAME=FILE.npy\x60; may repeat"`
	Out   string   `flag:"out" flagonly:"true" help:"write each output to NAME.npy in this \x60DIR\x60"`
}

// Plan is the settings of `coordinator plan`.
type Plan struct {
	Output
	Cluster
	Model
	Vision
	NoImages bool   `flag:"no-images" help:"leave out the model's image encoder"`
	Slots    int    `flag:"slots" flagonly:"true" help:"plan as serve does with \x60N\x60 slots, and list its copies (default as run does)"`
	Graph    string `flag:"graph" flagonly:"true" help:"plan this graph \x60FILE\x60, and not a model"`
	DOT      bool   `flag:"dot" flagonly:"true" help:"print the graph and its splits for Graphviz"`
}

// Tokenize is the settings of `coordinator tokenize`.
type Tokenize struct {
	Output
	Source
}

// Nodes is the settings of `coordinator nodes` and `coordinator doctor`.
type Nodes struct {
	Output
	Cluster
}

// Perplexity is the settings of `coordinator perplexity`.
type Perplexity struct {
	Output
	Cluster
	Model
	Text   string `flag:"text" flagonly:"true" help:"the text \x60FILE\x60 to measure on"`
	Chunks int    `flag:"chunks" flagonly:"true" help:"stop after this many contexts of text (default all)"`
}

// Bench is the settings of `coordinator bench`.
type Bench struct {
	Output
	Cluster
	Model
	PromptTokens int `flag:"prompt-tokens" default:"512" help:"the length of the timed prompt"`
	MaxTokens    int `flag:"max-tokens" default:"128" help:"the number of timed decoding steps"`
	Depth        int `flag:"depth" help:"untimed tokens of context before both"`
}

func allKeys() []string {
	return slices.Concat(config.Keys[Worker](), config.Keys[Run](), config.Keys[Bench](), config.Keys[Serve](), config.Keys[Gateway]())
}
