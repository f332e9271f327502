package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/rpc"
)

// keyVariable has no flag, since other users of a machine can read a command line.
const keyVariable = "WEFT_API_KEY"

var keyPattern = regexp.MustCompile(`^[!-~]{8,512}$`)

// apiKey returns the key that clients must send, or nothing.
func apiKey(s *cli.Serve) (string, error) {
	key, origin := os.Getenv(keyVariable), keyVariable
	if s.APIKeyFile != "" {
		f, err := os.Open(s.APIKeyFile)
		if err != nil {
			return "", fmt.Errorf("--api-key-file: %w", err)
		}
		defer f.Close()
		text, err := io.ReadAll(io.LimitReader(decoded(f), 4<<10))
		if err != nil {
			return "", fmt.Errorf("--api-key-file: %w", err)
		}
		key, origin = string(text), s.APIKeyFile
	} else if key == "" {
		return "", nil
	}
	switch key = strings.TrimSpace(key); {
	case s.NoAPIKey:
		return "", fmt.Errorf("--no-api-key is set, and so is a key in %s: remove one of them", origin)
	case !keyPattern.MatchString(key):
		return "", fmt.Errorf("the API key in %s must be 8 to 512 ASCII characters with no spaces: `coordinator keygen` makes one", origin)
	}
	return key, checkNotClusterKey(s, key)
}

// checkNotClusterKey keeps the key that admits workers from being sent over plain HTTP.
func checkNotClusterKey(s *cli.Serve, key string) error {
	var parsed rpc.Key
	isKey := parsed.UnmarshalText([]byte(key)) == nil
	clusterKey, _ := s.Key() // joining reports a key that cannot be read
	if isKey && s.KeyFile == "" && s.Local == 0 {
		clusterKey, _ = rpc.UserKey()
	}
	if isKey && parsed == clusterKey {
		return errors.New("the API key is the cluster key, which clients must not have: make another with `coordinator keygen`")
	}
	return nil
}

func addressOf(s *cli.Serve) string { return cmp.Or(s.Listen, s.APIListen) }

func listenForClients(s *cli.Serve, key string) (net.Listener, error) {
	address, err := net.ResolveTCPAddr("tcp", addressOf(s))
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: %w: write host:port, such as 127.0.0.1:8080", addressOf(s), err)
	}
	if !address.IP.IsLoopback() && key == "" && !s.NoAPIKey {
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
