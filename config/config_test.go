package config_test

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/weft/weft/config"
)

type network struct {
	Join    []string `flag:"join" default:"seed:1"`
	KeyFile string   `flag:"key-file" path:"true"`
}

type settings struct {
	network
	Name        string        `flag:"name" short:"n" default:"desk" help:"what to call it"`
	Threads     int           `flag:"threads" default:"2"`
	Seed        *int64        `flag:"seed"`
	Temperature *float64      `flag:"temperature"`
	Spread      bool          `flag:"spread"`
	Lease       time.Duration `flag:"lease" default:"30s"`
	Memory      config.Size   `flag:"memory"`
	Stop        []string      `flag:"stop" whole:"true"`
	JSON        bool          `flag:"json" flagonly:"true"`
}

func defaults() settings {
	return settings{network: network{Join: []string{"seed:1"}}, Name: "desk", Threads: 2, Lease: 30 * time.Second}
}

// isolate hides the real user's variables and config file, and returns the new home.
func isolate(t *testing.T) string {
	t.Helper()
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "WEFT_") {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	for _, name := range []string{"HOME", "USERPROFILE", "XDG_CONFIG_HOME", "AppData"} {
		t.Setenv(name, home)
	}
	return home
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(args ...string) (settings, error) {
	var s settings
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	config.Bind(flags, &s)
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	err := config.Load(flags, "listen")
	return s, err
}

func expect(t *testing.T, want settings, args ...string) {
	t.Helper()
	got, err := load(args...)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("load(%q) = %+v, %v\nwant %+v", args, got, err, want)
	}
}

func TestFlagBeatsVariableBeatsFileBeatsDefault(t *testing.T) {
	isolate(t)
	want := defaults()
	expect(t, want)

	dir, err := os.UserConfigDir()
	if err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(dir, "weft", "config.yaml"), "threads: 3\njoin: [file:1]\nspread: true\n")
	want.Threads, want.Join, want.Spread = 3, []string{"file:1"}, true
	expect(t, want)

	t.Setenv("WEFT_THREADS", "4")
	t.Setenv("WEFT_JOIN", "a:1, b:2")
	want.Threads, want.Join = 4, []string{"a:1", "b:2"}
	expect(t, want)

	want.Threads, want.Join, want.Spread = 2, []string{"c:1", "d:1", "e:1"}, false
	expect(t, want, "--threads", "2", "--join", "c:1,d:1", "--join", "e:1", "--spread=false")
}

func TestConfigFlagBeatsItsVariable(t *testing.T) {
	home := isolate(t)
	t.Setenv("WEFT_CONFIG", write(t, filepath.Join(home, "a.yaml"), "name: a\n"))
	want := defaults()
	want.Name = "a"
	expect(t, want)
	want.Name = "b"
	expect(t, want, "--config", write(t, filepath.Join(home, "b.yaml"), "name: b\n"))
}

func TestEveryFormatReadsAlikeHoweverItWasSaved(t *testing.T) {
	home := isolate(t)
	want := defaults()
	want.Seed, want.Temperature, want.Memory, want.Lease = new(int64(1000000)), new(0.0), 512e6, 90*time.Second
	for name, text := range map[string]string{
		"c.yaml": "version: 1\nSeed: 1000000\ntemperature: 0\nmemory: 512 MB\nlease: 1m30s\nlisten: x\nname:\n",
		"c.JSON": "{\n\t\"version\": 1, \"seed\": 1000000, \"temperature\": 0, \"memory\": 512000000, \"lease\": \"90s\"\n}\n",
		"c.toml": "version = 1\nseed = 1_000_000\ntemperature = 0.0\nmemory = '512mb'\nlease = '90 s'\n",
	} {
		for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
			expect(t, want, "--config", write(t, filepath.Join(home, name), saved))
		}
	}
}

func TestPathsExpandHomeAndFollowTheFile(t *testing.T) {
	home := isolate(t)
	file := write(t, filepath.Join(home, "etc", "c.yaml"), "key-file: key\n")
	want := defaults()
	want.KeyFile = filepath.Join(home, "etc", "key")
	expect(t, want, "--config", file)
	t.Setenv("WEFT_KEY_FILE", "key")
	want.KeyFile = "key"
	expect(t, want, "--config", file)
	want.KeyFile = filepath.Join(home, "key")
	expect(t, want, "--key-file=~/key")
}

func TestWholeListsKeepCommasAndFlagOnlySettingsIgnoreVariables(t *testing.T) {
	isolate(t)
	t.Setenv("WEFT_JSON", "true")
	want := defaults()
	want.Stop, want.Name = []string{"a, b", "c"}, "attic"
	expect(t, want, "--stop", "a, b", "--stop", "c", "-n", "attic")
	if keys := config.Keys[settings](); slices.Contains(keys, "json") || !slices.Contains(keys, "key-file") {
		t.Errorf("Keys = %q, want key-file and no json", keys)
	}
}

func TestMistakesNameTheirSourceAndTheFix(t *testing.T) {
	home := isolate(t)
	for text, want := range map[string]string{
		"treads: 2":                `unknown key "treads": did you mean "threads"?`,
		"key_file: k":              `did you mean "key-file"?`,
		"lisen: x":                 `did you mean "listen"?`,
		"json: true":               `unknown key "json"`,
		"worker: {threads: 2}":     "not nested",
		"version: 2":               "reads version 1",
		"threads: 2.5":             `threads is "2.5": want a whole number`,
		"threads: [1, 2]":          "not a list",
		"memory: 1,5GB":            "want a size",
		"memory: -1":               "want a size",
		"memory: 9EiB":             "want a size",
		"lease: 30":                "want a duration",
		"spread: maybe":            "want true or false",
		"temperature: .nan":        "want a number",
		"seed: 1.0e+17":            "loses digits",
		"join: [[a]]":              "plain value",
		"name: a\nname: b":         "line 2",
		strings.Repeat("#", 2<<20): "larger than the limit",
	} {
		path := write(t, filepath.Join(home, "c.yaml"), text)
		_, err := load("--config", path)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%.40q: got %v, want the path and %q", text, err, want)
		}
	}
	if _, err := load("--config", filepath.Join(home, "absent.yaml")); err == nil || !strings.Contains(err.Error(), "absent.yaml") {
		t.Errorf("a missing file: got %v, want its name", err)
	}
	t.Setenv("WEFT_THREADS", "many")
	if _, err := load(); err == nil || !strings.Contains(err.Error(), `WEFT_THREADS is "many"`) {
		t.Errorf("a bad variable: got %v, want its name and value", err)
	}
}

func TestUsageShowsTypesAndDefaults(t *testing.T) {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	config.Bind(flags, new(settings))
	usage := strings.Join(strings.Fields(flags.FlagUsages()), " ")
	for _, want := range []string{"--memory size -n", `what to call it (default "desk")`, "--spread --stop strings"} {
		if !strings.Contains(usage, want) {
			t.Errorf("usage lacks %q:\n%s", want, usage)
		}
	}
}
