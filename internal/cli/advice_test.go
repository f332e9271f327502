package cli

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/weft/weft/config"
)

func flagsOf[S any]() []string {
	flags, names := pflag.NewFlagSet("", pflag.ContinueOnError), []string{"help"}
	config.Bind(flags, new(S))
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	return names
}

// sharedFlags gives, for the start of a file's path, the flags of every command that
// can show the file's messages. The first match counts.
func sharedFlags(path string) []string {
	// Only the commands that have these three flags can have the faults that name them.
	models := slices.Concat(flagsOf[Cluster](), flagsOf[Model](), []string{"kv-tokens", "draft", "draft-model"})
	// The same holds for the commands that open an image encoder.
	encoders := slices.Concat(models, flagsOf[Vision](), []string{"no-images"})
	coordinator := "internal/cli/coordinator/"
	for _, rule := range []struct {
		prefixes []string
		flags    []string
	}{
		{[]string{"internal/api/", coordinator + "serve"}, flagsOf[Serve]()},
		{[]string{"internal/ggml/gateway/"}, flagsOf[Gateway]()},
		{[]string{"internal/llm/runner/bench", coordinator + "bench"}, flagsOf[Bench]()},
		{[]string{"internal/llm/runner/perplexity", coordinator + "perplexity"}, flagsOf[Perplexity]()},
		{[]string{coordinator + "run", coordinator + "conversation"}, flagsOf[Run]()},
		{[]string{coordinator + "plan"}, flagsOf[Plan]()},
		{[]string{coordinator + "graph"}, flagsOf[GraphRun]()},
		{[]string{"internal/llm/models/encoder", "internal/llm/models/mmproj", "internal/llm/models/gemma4_vision", "internal/llm/runner/encoder", "internal/llm/runner/images"}, encoders},
		{[]string{"internal/llm/models/gemma_embedding"}, []string{"sentence-transformers-dense-modules"}}, // of llama.cpp's converter
		// These name the command that has the flag, or are the flags of ggml's own program.
		{[]string{coordinator + "models_commands"}, flagsOf[Plan]()},
		{[]string{coordinator + "models_stored"}, append(slices.Clone(models), "all-models")},
		{[]string{"internal/cli/daemon/daemon"}, append(flagsOf[Worker](), "invite")},
		{[]string{"internal/ggml/server/conn", "internal/ggml/server/list"}, append(flagsOf[Worker](), "host", "port", "device")},
		{[]string{"internal/llm/", coordinator + "model"}, models},
		{[]string{"cluster/", "split/", "internal/shard/", coordinator + "join"}, flagsOf[Cluster]()},
		// Any command can show what a worker or its device says, so these name the worker's flags alone.
		{[]string{"internal/worker/", "internal/net/member/", "internal/cli/doctor/", "internal/ggml/", "devices/cpu/", "rpc/", "internal/cli/daemon/"},
			slices.Concat(flagsOf[Worker](), flagsOf[Health]())},
	} {
		if slices.ContainsFunc(rule.prefixes, func(prefix string) bool { return strings.HasPrefix(path, prefix) }) {
			return rule.flags
		}
	}
	return nil
}

func TestAFlagInAMessageExistsOnEveryCommandThatCanShowIt(t *testing.T) {
	root, pattern, found := os.DirFS("../.."), regexp.MustCompile(`["( ]--([a-z][a-z-]*[a-z])`), 0
	err := fs.WalkDir(root, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		flags := sharedFlags(path)
		if flags == nil {
			return nil
		}
		source, err := fs.ReadFile(root, path)
		var s scanner.Scanner
		s.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
		for _, kind, text := s.Scan(); kind != token.EOF; _, kind, text = s.Scan() {
			for _, match := range pattern.FindAllStringSubmatch(text, -1) {
				if found++; !slices.Contains(flags, match[1]) {
					t.Errorf("%s names --%s in %s", path, match[1], text)
				}
			}
		}
		return err
	})
	if err != nil || found == 0 {
		t.Errorf("found %d flags: %v", found, err)
	}
}
