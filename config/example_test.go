package config_test

import (
	"fmt"
	"log"

	"github.com/spf13/pflag"

	"github.com/weft/weft/config"
)

func Example() {
	var settings struct {
		Peers []string    `flag:"peer" help:"address of a peer"`
		Quota config.Size `flag:"quota" default:"2GiB" help:"most disk to use"`
	}
	flags := pflag.NewFlagSet("example", pflag.ContinueOnError)
	config.Bind(flags, &settings)
	if err := flags.Parse([]string{"--config", "testdata/example.yaml", "--quota", "8GiB"}); err != nil {
		log.Fatal(err)
	}
	if err := config.Load(flags); err != nil {
		log.Fatal(err)
	}
	fmt.Println(settings.Peers, settings.Quota)
	// Output: [attic:7946 desk:7946] 8.0 GiB
}
