package rpc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/weft/weft/internal/net/userkey"
)

func setHome(t *testing.T, dir string) {
	for _, name := range []string{"XDG_CONFIG_HOME", "HOME", "AppData"} {
		t.Setenv(name, dir)
	}
}

// becomeNewUser gives the test an empty home, and returns where its key will be.
func becomeNewUser(t *testing.T) string {
	setHome(t, t.TempDir())
	return must(userkey.Path())
}

func TestWithNoKeyOnlyTheSameUserConnects(t *testing.T) {
	path := becomeNewUser(t)
	l := listen(t, Key{})
	pair(t, l, Key{})
	pair(t, l, must(ReadKey(path)))
	if info := must(os.Stat(path)); runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the key file has the mode %v", info.Mode())
	}
	becomeNewUser(t)
	for name, key := range map[string]Key{"another user": {}, "a secret of zeros": keyOf(make([]byte, secretBytes))} {
		if _, err := Dial(t.Context(), l.Addr().String(), key); !errors.Is(err, ErrWrongKey) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAGivenKeyNeedsNoHome(t *testing.T) {
	setHome(t, "")
	key := NewKey()
	pair(t, listen(t, key), key)
	if _, err := Listen(t.Context(), "127.0.0.1:0", Key{}); !strings.Contains(fmt.Sprint(err), "--key-file") {
		t.Errorf("with no key and no home: got %v", err)
	}
}

func TestAUserKeyThatOthersCanReadIsRefusedUntilItIsDeleted(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("files have no modes")
	}
	path := becomeNewUser(t)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(testKey), 0o600), os.Chmod(path, 0o644)); err != nil {
		t.Fatal(err)
	}
	if _, err := UserKey(); !strings.Contains(fmt.Sprint(err), "other users can open "+path+": delete it") {
		t.Errorf("got %v", err)
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	if text := must(must(UserKey()).MarshalText()); string(text) == testKey {
		t.Error("the exposed key is still in use")
	}
}
