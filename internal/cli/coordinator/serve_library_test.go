package coordinator

import (
	"net"
	"testing"

	"github.com/weft/weft/internal/cli"
)

func TestOnlyAPrivateServerWithNoListOffersAllModelsUnasked(t *testing.T) {
	loopback, anywhere := net.IPv4(127, 0, 0, 1), net.IPv4zero
	for name, c := range map[string]struct {
		settings   cli.Serve
		ip         net.IP
		keys, want bool
	}{
		"private":    {ip: loopback, want: true},
		"keys":       {ip: loopback, keys: true},
		"open":       {ip: anywhere},
		"proxied":    {ip: loopback, settings: cli.Serve{APIHosts: []string{"chat.example"}}},
		"a list":     {ip: loopback, settings: cli.Serve{Model: []string{"a.gguf"}}},
		"turned off": {ip: loopback, settings: cli.Serve{AllModels: new(false)}},
		"asked for":  {ip: anywhere, keys: true, settings: cli.Serve{AllModels: new(true), Model: []string{"a.gguf"}}, want: true},
	} {
		if got := offersAll(&c.settings, &net.TCPAddr{IP: c.ip}, c.keys); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
