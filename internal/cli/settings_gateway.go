package cli

// Gateway is the settings of `coordinator gateway`.
type Gateway struct {
	Output
	Cluster
	// The key and the variable of this name are the worker's UDP address.
	Listen               string `flag:"listen" flagonly:"true" default:"127.0.0.1:50052" help:"the TCP \x60ADDR\x60 to listen on"`
	Protocol             string `flag:"protocol" default:"7.0.0" help:"the \x60VERSION\x60 of ggml's RPC protocol that clients speak: 7.0.0 (ggml 0.25), 5.1.0 (ggml 0.21) or 4.0.0 (ggml 0.12)"`
	AllowUnauthenticated bool   `flag:"allow-unauthenticated" flagonly:"true" help:"let --listen go beyond loopback, so that anyone who reaches it can use the cluster"`
}
