package saved

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/net/userkey"
	"github.com/weft/weft/rpc"
)

var digits = strings.Repeat("ab", 32)

func readText(t *testing.T, text string) (Cluster, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cluster.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

func TestAFileOfVersion1Opens(t *testing.T) {
	c, err := readText(t, `{"version":1,"key":"weft1-`+digits+`","addresses":["192.0.2.7:7420"],"code_hash":"00ff"}`)
	if key, _ := c.Key.MarshalText(); err != nil || string(key) != "weft1-"+digits || c.Addresses[0] != "192.0.2.7:7420" || c.CodeHash != "00ff" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestOtherFilesAreRefusedWithoutShowingTheKey(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":2,"key":[]}`:                      "version 2",
		`{"version":1}`:                               "damaged",
		`{"key":"weft1-` + digits + `"}`:              "damaged",
		`{"version":1,"key":"weft1-` + digits:         "damaged",
		`{"version":1,"key":"weft1-` + digits + `0"}`: "damaged",
		"weft1-" + digits:                             "no saved cluster",
	} {
		if _, err := readText(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), digits) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestTheLatestAddressesAreKeptInAPrivateFile(t *testing.T) {
	path, key := filepath.Join(t.TempDir(), "weft", "cluster.json"), rpc.NewKey()
	if err := Remember(path, key, []string{"forgotten"}); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("with no file: %v", err)
	}
	err := Write(path, Cluster{Key: key, CodeHash: "00ff"})
	var want []string
	for i := range maxAddresses + 2 {
		want = slices.Insert(want, 0, fmt.Sprintf("192.0.2.%d:7420", i))
		err = errors.Join(err, Remember(path, key, want[:min(2, len(want))]))
	}
	err = errors.Join(err, Remember(path, rpc.NewKey(), []string{"of another cluster"}))
	c, readErr := Read(path)
	info, statErr := os.Stat(path)
	if err = errors.Join(err, readErr, statErr); err != nil {
		t.Fatal(err)
	}
	if c.Key != key || c.CodeHash != "00ff" || !slices.Equal(c.Addresses, want[:maxAddresses]) || !userkey.IsPrivate(info) {
		t.Errorf("got %+v with mode %s", c, info.Mode())
	}
}
