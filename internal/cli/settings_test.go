package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/weft/weft/config"
)

func loadStored[S any](t *testing.T) S {
	t.Helper()
	var settings S
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Bind(flags, &settings)
	if err := flags.Parse([]string{"--config", "testdata/v1/config.yaml"}); err != nil {
		t.Fatal(err)
	}
	if err := config.Load(flags, allKeys()...); err != nil {
		t.Fatal(err)
	}
	return settings
}

// The file has every key that the first release knew.
func TestAConfigFileOfVersion1Opens(t *testing.T) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "WEFT_") {
			t.Setenv(name, "")
		}
	}
	if w := loadStored[Worker](t); w.Memory != 12<<30 || w.MDNS || w.Listen != ":7420" || w.KeyFile != filepath.Join("testdata", "v1", "cluster.key") {
		t.Errorf("the worker has %+v", w)
	}
	if r := loadStored[Run](t); r.Model.Model != "owner/repo:Q8_0" || *r.Temperature != 0.5 || *r.Seed != 7 || len(r.Join) != 2 || r.Draft != 3 {
		t.Errorf("run has %+v", r)
	}
	if s := loadStored[Serve](t); s.APIListen != "127.0.0.1:8081" || s.Listen != "" || s.Slots != 4 || s.IdleUnload.Minutes() != 90 {
		t.Errorf("serve has %+v", s)
	}
	if b, g := loadStored[Bench](t), loadStored[Gateway](t); b.Depth != 64 || g.Protocol != "5.1.0" {
		t.Errorf("bench has %+v and the gateway %+v", b, g)
	}
}
