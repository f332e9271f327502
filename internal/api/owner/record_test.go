package owner

import (
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

func TestOnlyLiveServersAreFound(t *testing.T) {
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "LocalAppData"} {
		t.Setenv(name, t.TempDir())
	}
	s, withdraw, err := Announce(&net.TCPAddr{IP: net.IPv6unspecified, Port: 9})
	if err != nil {
		t.Fatal(err)
	}
	dir, _ := recordDir()
	records, _ := filepath.Glob(filepath.Join(dir, "*.json"))
	if info, err := os.Stat(records[0]); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the record is %v, %v", info, err)
	}
	if err := os.WriteFile(filepath.Join(dir, "killed.json"), []byte(`{"url":"http://127.0.0.1:10","token":"t"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := Running(); len(got) != 1 || got[0] != s || s.URL != "http://127.0.0.1:9" || s.Token == "" {
		t.Errorf("found %v, want only %v", got, s)
	}
	withdraw()
	if left, _ := os.ReadDir(dir); len(left) != 0 {
		t.Errorf("%v is left", left)
	}
}
