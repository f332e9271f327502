package cli

import (
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/weft/weft/config"
	"github.com/weft/weft/rpc"
)

// Saved says where pairing saves the cluster.
type Saved struct {
	ClusterFile string `flag:"cluster-file" path:"true" help:"the \x60FILE\x60 in which pairing saves the cluster (default weft/cluster.json in the user's config folder)"`
}

// Membership says which cluster to be part of.
type Membership struct {
	Saved
	Join    []string `flag:"join" help:"any worker's \x60ADDR\x60, as host or host:port (default those of the saved cluster)"`
	KeyFile string   `flag:"key-file" path:"true" help:"the \x60FILE\x60 with the cluster key, in place of the saved cluster; with neither, only this user's programs connect, on loopback"`
	MDNS    bool     `flag:"mdns" default:"true" help:"find workers with the same key on the local network; --mdns=false turns it off"`

	// configFile is the command's --config.
	configFile string
}

func (m *Membership) setConfigFile(path string) { m.configFile = path }

// OwnWorker returns the settings that `worker` would have on this machine, from the
// config file and the variables.
func (m Membership) OwnWorker() (*Worker, error) {
	w, flags := new(Worker), pflag.NewFlagSet("worker", pflag.ContinueOnError)
	config.Bind(flags, w)
	if err := flags.Set(configFlag, m.configFile); err != nil {
		return nil, err
	}
	return w, config.Load(flags, allKeys()...)
}

// ListenAddress is beyond loopback by default only if the worker has a cluster's key.
func (w *Worker) ListenAddress(key rpc.Key) string {
	switch port := ":" + strconv.Itoa(rpc.DefaultPort); {
	case w.Listen != "":
		return w.Listen
	case key.IsZero():
		return "127.0.0.1" + port
	default:
		return port
	}
}

// Inviting says how a command invites a machine.
type Inviting struct {
	InviteTimeout time.Duration `flag:"invite-timeout" default:"10m" help:"how long a pairing code can be used"`
}

// Invite is the settings of `coordinator invite`.
type Invite struct {
	Output
	Membership
	Inviting
}

// Pair is the settings of `coordinator pair`.
type Pair struct {
	Output
	Membership
}

// Forget is the settings of `coordinator forget`.
type Forget struct {
	Output
	Saved
}
