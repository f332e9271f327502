//go:build conformance

package conformance

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
)

// BenchmarkGateway runs llama-bench on the model BENCH_GGUF through the gateway and
// two workers, and over two of llama.cpp's own rpc-servers, in turns. Each worker
// and each server has a thread for every core.
func BenchmarkGateway(b *testing.B) {
	model, tools := os.Getenv("BENCH_GGUF"), os.Getenv("LLAMA_BIN")
	if model == "" || tools == "" {
		b.Fatal("set BENCH_GGUF to a model, and LLAMA_BIN to a folder with llama-bench and ggml-rpc-server")
	}
	b.Setenv("GOMP_SPINCOUNT", "3000") // or an idle server spins on the busy one's cores
	gateway := startGateway(b, "--local", "2").address
	server := func() string {
		return startRPCServer(b, filepath.Join(tools, "ggml-rpc-server"), runtime.NumCPU()).address.String()
	}
	servers := server() + "," + server()
	for _, c := range []struct{ name, prompt, generated string }{{"decode", "0", "32"}, {"prefill", "256", "0"}} {
		b.Run(c.name, func(b *testing.B) {
			var ours, theirs []float64
			rates := func(address string) []float64 {
				out, _, err := run(b.Context(), filepath.Join(tools, "llama-bench"), "-m", model, "--rpc", address,
					"-ngl", "99", "-fa", "1", "-p", c.prompt, "-n", c.generated, "-r", "3", "-o", "jsonl")
				must(b, err)
				var result struct {
					Rates []float64 `json:"samples_ts"`
				}
				must(b, json.Unmarshal(out, &result))
				return result.Rates
			}
			for b.Loop() {
				ours, theirs = append(ours, rates(gateway)...), append(theirs, rates(servers)...)
			}
			median := func(rates []float64) float64 { return slices.Sorted(slices.Values(rates))[len(rates)/2] }
			b.ReportMetric(median(ours), "gateway-tokens/s")
			b.ReportMetric(median(theirs), "servers-tokens/s")
			b.ReportMetric(median(ours)/median(theirs), "ratio")
		})
	}
}
