package rpc

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// These addresses are numbers, so resolving them sends nothing.

func TestAddressesAreReadWithOrWithoutAPort(t *testing.T) {
	for address, want := range map[string]string{
		"127.0.0.1": "[127.0.0.1:7420]", "127.0.0.2:9": "[127.0.0.2:9]", "[::ffff:127.0.0.1]:9": "[127.0.0.1:9]",
		"::1": "[[::1]:7420]", "[::1]": "[[::1]:7420]", "[::1]:9": "[[::1]:9]",
	} {
		if got, err := Resolve(t.Context(), address, Key{}); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, %v", address, got, err)
		}
	}
	for _, address := range []string{"127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:-1", "udp://127.0.0.1"} {
		if _, err := Resolve(t.Context(), address, Key{}); !strings.Contains(fmt.Sprint(err), "write host or host:port") {
			t.Errorf("%s: got %v", address, err)
		}
	}
}

func TestAnAddressBeyondLoopbackNeedsAKey(t *testing.T) {
	for _, address := range []string{"", ":7420", "0.0.0.0", "[::]:1", "192.0.2.1", "[::ffff:192.0.2.1]:1", "2001:db8::1"} {
		if _, err := Resolve(t.Context(), address, Key{}); !errors.Is(err, ErrNeedsKey) {
			t.Errorf("%q without a key: got %v", address, err)
		}
		if got, err := Resolve(t.Context(), address, NewKey()); err != nil || len(got) == 0 {
			t.Errorf("%q with a key: got %v, %v", address, got, err)
		}
	}
}

func TestListeningAndDiallingKeepToThatRule(t *testing.T) {
	// Were the rule broken, this would still name only the test's own port.
	everywhere := fmt.Sprint("0.0.0.0:", listen(t, NewKey()).Addr().Port())
	if _, err := Listen(t.Context(), everywhere, Key{}); !errors.Is(err, ErrNeedsKey) {
		t.Errorf("Listen: got %v", err)
	}
	if _, err := Dial(t.Context(), everywhere, Key{}); !errors.Is(err, ErrNeedsKey) {
		t.Errorf("Dial: got %v", err)
	}
}
