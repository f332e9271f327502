package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/weft/weft/internal/api/keys"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/rpc"
)

// keyVariable has no flag, since other users of a machine can read a command line.
const keyVariable = "WEFT_API_KEY"

// apiKeys returns the keys that clients must send one of, or nil.
func apiKeys(s *cli.Serve) (ring *keys.Ring, err error) {
	key := os.Getenv(keyVariable)
	switch {
	case s.APIKeyFile == "" && key == "":
		return nil, nil
	case s.NoAPIKey:
		return nil, fmt.Errorf("--no-api-key is set, and so is a key in %s: remove one of them", cmp.Or(s.APIKeyFile, keyVariable))
	case s.APIKeyFile != "":
		if ring, err = keys.Open(s.APIKeyFile, notClusterKey(s)); err != nil {
			return nil, fmt.Errorf("--api-key-file: %w", err)
		}
	default:
		if ring, err = keys.Bare(key, notClusterKey(s)); err != nil {
			return nil, fmt.Errorf("%s: %w", keyVariable, err)
		}
	}
	return ring, nil
}

// notClusterKey keeps the key that admits workers from being sent over plain HTTP.
func notClusterKey(s *cli.Serve) keys.Check {
	known, _ := s.Known() // joining reports a key that cannot be read
	clusterKey := known.Key
	if clusterKey.IsZero() && s.KeyFile == "" && s.Local == 0 && len(s.Join) > 0 {
		clusterKey, _ = rpc.UserKey()
	}
	return func(key string) error {
		var parsed rpc.Key
		if parsed.UnmarshalText([]byte(key)) == nil && parsed == clusterKey {
			return errors.New("the API key is the cluster key, which clients must not have: make another with `coordinator keygen`")
		}
		return nil
	}
}

func addressOf(s *cli.Serve) string { return cmp.Or(s.Listen, s.APIListen) }

func listenForClients(s *cli.Serve, hasKeys bool) (net.Listener, error) {
	address, err := net.ResolveTCPAddr("tcp", addressOf(s))
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: %w: write host:port, such as 127.0.0.1:8080", addressOf(s), err)
	}
	if !address.IP.IsLoopback() && !hasKeys && !s.NoAPIKey {
		return nil, fmt.Errorf("%s is open to other machines: set --api-key-file or %s, or pass --no-api-key to let anyone in", addressOf(s), keyVariable)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen", err)
	}
	return listener, nil
}

// hostsOf adds to --api-hosts the names that this machine is known to go by.
func hostsOf(s *cli.Serve) []string {
	listening, _, _ := net.SplitHostPort(addressOf(s))
	hosts := append([]string{listening}, s.APIHosts...)
	if name, err := os.Hostname(); err == nil && s.NoAPIKey {
		hosts = append(hosts, name, name+".local")
	}
	return hosts
}
