package cli

import (
	"time"

	"github.com/weft/weft/config"
)

// Serve is the settings of `coordinator serve`.
type Serve struct {
	Output
	Cluster
	Loading
	Speculation
	Vision
	NoImages bool `flag:"no-images" help:"load no image encoders, and leave their memory free"`

	// The key model is shared with `run`, which takes one, so a config file lists the rest under another.
	Model      []string `flag:"model" short:"m" whole:"true" help:"a model to serve, as \x60[ID=]NAME\x60: a GGUF file, a Hugging Face folder or a hub name; may repeat, and an ID with * is a pattern of names"`
	MoreModels []string `flag:"more-models" help:"a \x60LIST\x60 of further models, for a config file, whose model holds one"`
	AllModels  *bool    `flag:"all-models" help:"also offer each model that the command list shows, as it comes and goes (default true on loopback with no --model, key or --api-hosts)"`
	LoRA       string   `flag:"lora" path:"true" help:"merge the LoRA adapter in this GGUF \x60FILE\x60 or PEFT folder into the first model"`
	// The key listen is the worker's.
	Listen    string `flag:"listen" flagonly:"true" help:"the TCP \x60ADDR\x60 to listen on (default --api-listen)"`
	APIListen string `flag:"api-listen" default:"127.0.0.1:8080" help:"the same \x60ADDR\x60 for a config file, whose listen is the worker's"`

	APIKeyFile string   `flag:"api-key-file" path:"true" help:"the \x60FILE\x60 with the key that clients must send, or a line NAME: KEY for each user (default the variable WEFT_API_KEY)"`
	NoAPIKey   bool     `flag:"no-api-key" help:"serve beyond loopback with no key, to anyone who reaches the port"`
	APIHosts   []string `flag:"api-hosts" help:"the \x60LIST\x60 of DNS names that a server with no key answers to, besides localhost"`

	Slots           int           `flag:"slots" default:"16" help:"how many requests a model generates for at once"`
	Queue           int           `flag:"queue" default:"128" help:"how many more may wait; the rest get a 429"`
	KVTokens        int           `flag:"kv-tokens" help:"the size of the attention cache that the slots share (default 4 contexts, or what fits)"`
	PrefixCache     config.Size   `flag:"prefix-cache" default:"8GiB" help:"the most \x60SIZE\x60 of evicted prefixes to keep, in RAM and then on disk; 0 keeps none"`
	PrefixCacheRAM  config.Size   `flag:"prefix-cache-ram" default:"512MiB" help:"the \x60SIZE\x60 of those that is in RAM"`
	IdleUnload      time.Duration `flag:"idle-unload" default:"30m" help:"unload a model after this long without a request; 0 is never"`
	ShutdownTimeout time.Duration `flag:"shutdown-timeout" default:"20s" help:"how long requests in progress may go on after SIGTERM"`
}
