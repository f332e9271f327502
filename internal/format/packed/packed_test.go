package packed

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
)

type message struct {
	Values []int  `msgpack:"v"`
	Text   []byte `msgpack:"t"`
}

// field is a map with one key of one letter.
func field(key byte, value ...byte) []byte { return append([]byte{0x81, 0xa1, key}, value...) }

func nested(depth int) []byte { return field('x', append(bytes.Repeat([]byte{0x91}, depth-1), 0)...) }

func TestAMessageAtTheLimitsIsRead(t *testing.T) {
	var m message
	if err := Unmarshal(field('v', 0x93, 1, 2, 3), &m, 4); err != nil || !slices.Equal(m.Values, []int{1, 2, 3}) {
		t.Errorf("got %v, %v", m, err)
	}
	if err := Unmarshal(nested(maxDepth), &m, 100); err != nil {
		t.Error(err)
	}
}

func TestClaimsAreRefusedBeforeTheyCostMemory(t *testing.T) {
	const entries = 1 << 20
	for _, c := range []struct {
		want string
		data []byte
	}{
		{"cut short", nil},
		{"cut short", field('v', 0xdd, 0, 0x0f, 0, 0)},
		{"too many", field('v', 0xdd, 0, 0x10, 0, 0)},
		{"too many", field('v', 0xdd, 0xff, 0xff, 0xff, 0xff)},
		{"too many", []byte{0xdf, 0x7f, 0xff, 0xff, 0xff}},
		{"too deeply nested", nested(maxDepth + 1)},
		{"too deeply nested", nested(1 << 20)},
		{"runs past the end", field('t', 0xc6, 0x7f, 0xff, 0xff, 0xff)},
		{"an extension type", field('x', 0xc9, 0x7f, 0xff, 0xff, 0xff, 1)},
		{"bytes follow its end", field('t', 0xc0, 0)},
		{"malformed message", field('v', 0xa1, 'a')},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := Unmarshal(c.data, new(message), entries)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, io.EOF) {
			t.Errorf("%.12x: got %v, want %q", c.data, err, c.want)
		}
		if spent := after.TotalAlloc - before.TotalAlloc; spent > 64<<10 {
			t.Errorf("%.12x cost %d bytes", c.data, spent)
		}
	}
}
