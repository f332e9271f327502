package service

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/rpc"
)

func TestASavedCommandIsPrivateAndKeepsOnlyWeftsVariables(t *testing.T) {
	file := filepath.Join(t.TempDir(), "weft-server.json")
	if err := os.WriteFile(file, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	t.Setenv("WEFT_API_KEY", "a=secret")
	t.Setenv("OTHER_TOKEN", "not weft's")
	args := []string{"serve", "--model", `a "b" $c`}
	if err := saveCommand(file, args); err != nil {
		t.Fatal(err)
	}
	c, err := readCommand(file)
	if err != nil || !slices.Equal(c.Args, args) || c.Env["WEFT_API_KEY"] != "a=secret" || c.Env["OTHER_TOKEN"] != "" {
		t.Errorf("read the arguments %q, the key %q and the token %q: %v", c.Args, c.Env["WEFT_API_KEY"], c.Env["OTHER_TOKEN"], err)
	}
	if info, err := os.Stat(file); err != nil || runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Errorf("the file is %v: %v", info, err)
	}
}

func TestSettingsThatCannotBeReadSayHowToMendThem(t *testing.T) {
	file := filepath.Join(t.TempDir(), "weft-worker.json")
	for text, complaint := range map[string]string{`{"version":2}`: "version 2", `{"version":1`: "JSON"} {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := readCommand(file); err == nil || !strings.Contains(err.Error(), complaint) || !strings.Contains(err.Error(), "install it again") {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestSystemdTakesPathsAsTheyAre(t *testing.T) {
	const want = `"/my bin/100%%/worker" service run "/home/$$a/\"b\"/%%h.json"`
	if got := systemdCommand("/my bin/100%/worker", `/home/$a/"b"/%h.json`); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// With no cluster, a server that started no worker would have none.
func TestOnlyAServerWithAClusterLeavesTheWorkerToItsService(t *testing.T) {
	home := t.TempDir()
	for _, variable := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		t.Setenv(variable, home)
	}
	key, err := rpc.NewKey().MarshalText()
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(home, "paired.json")
	if err := os.WriteFile(file, []byte(`{"version":1,"key":"`+strings.TrimSpace(string(key))+`"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if knowsCluster([]string{"serve"}) {
		t.Error("an empty home has a cluster")
	}
	if !knowsCluster([]string{"serve", "--cluster-file", file}) {
		t.Error("the saved cluster was not seen")
	}
}
