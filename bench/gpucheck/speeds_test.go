package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestSpeedsAreHeldToTheirTargets(t *testing.T) {
	const (
		decode = "BenchmarkDecode/q8_0-16 \t 90\t 3 ns/op\t 71.5 %bandwidth\t 280.0 tok/s\n"
		matMul = "BenchmarkMatMul/f16/8x8x8-16 \t 5\t 3 ns/op\t 60 TFLOP/s\n"
	)
	for _, c := range []struct{ name, input, line, err string }{
		{"met", decode, "71.5% of the bandwidth  target 70%: met", "<nil>"},
		{"slow decode", strings.Replace(decode, "71.5", "69.9", 1), "MISSED", "1 of 1 targets"},
		{"slow product", decode + matMul + "BenchmarkCuBLAS/8x8x8 50 100 TFLOP/s\n", "0.60× cuBLAS", "1 of 2 targets"},
		{"no peer", decode + matMul, "no PyTorch", "<nil>"},
		{"a type has no target", decode + "BenchmarkType/iq2_s/rows=1-16 5 3 ns/op 900 GB/s 5.6 TFLOP/s\n", "type iq2_s/rows=1  900 GB/s", "<nil>"},
		{"all skipped", "PASS\n", "", "need a real GPU"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var out strings.Builder
			err := reportSpeeds(strings.NewReader(c.input), &out)
			if !strings.Contains(out.String(), c.line) || !strings.Contains(fmt.Sprint(err), c.err) {
				t.Errorf("got %v and\n%s", err, &out)
			}
		})
	}
}
