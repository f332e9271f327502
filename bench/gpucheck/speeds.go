package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
)

const (
	decodeTarget = 70  // per cent of the measured bandwidth
	matMulTarget = 0.7 // times cuBLAS
)

// result is one line of a Go benchmark.
type result struct {
	name    string
	metrics map[string]float64 // by unit
}

var resultLine = regexp.MustCompile(`^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+(.*)`)

func readResults(in io.Reader) (results []result, err error) {
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		match := resultLine.FindStringSubmatch(lines.Text())
		if match == nil {
			continue
		}
		r := result{match[1], map[string]float64{}}
		for words := strings.Fields(match[2]); len(words) >= 2; words = words[2:] {
			if r.metrics[words[1]], err = strconv.ParseFloat(words[0], 64); err != nil {
				return nil, fmt.Errorf("%s: %w", r.name, err)
			}
		}
		results = append(results, r)
	}
	return results, lines.Err()
}

func reportSpeeds(in io.Reader, out io.Writer) error {
	results, err := readResults(in)
	if err != nil {
		return err
	}
	peers := map[string]float64{}
	for _, r := range results {
		if shape, ok := strings.CutPrefix(r.name, "CuBLAS/"); ok {
			peers[shape] = r.metrics["TFLOP/s"]
		}
	}
	judged, missed := 0, 0
	verdict := func(met bool) string {
		if judged++; met {
			return "met"
		}
		missed++
		return "MISSED"
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, r := range results {
		kind, rest, _ := strings.Cut(r.name, "/")
		rate, share, peer := r.metrics["TFLOP/s"], r.metrics["%bandwidth"], peers[path.Base(rest)]
		switch {
		case kind == "Bandwidth":
			fmt.Fprintf(table, "memory %s\t%.0f GB/s\t\t\n", rest, r.metrics["GB/s"])
		case kind == "Decode":
			fmt.Fprintf(table, "decode %s\t%.0f tokens/s\t%.1f%% of the bandwidth\ttarget %d%%: %s\n",
				rest, r.metrics["tok/s"], share, decodeTarget, verdict(share >= decodeTarget))
		case kind == "Type":
			fmt.Fprintf(table, "type %s\t%.0f GB/s\t%.1f TFLOP/s\t\n", rest, r.metrics["GB/s"], rate)
		case kind == "MatMul" && peer == 0:
			fmt.Fprintf(table, "matmul %s\t%.0f TFLOP/s\tno PyTorch to compare with\t\n", rest, rate)
		case kind == "MatMul":
			fmt.Fprintf(table, "matmul %s\t%.0f TFLOP/s\t%.2f× cuBLAS f16 (%.0f)\ttarget %g×: %s\n",
				rest, rate, rate/peer, peer, matMulTarget, verdict(rate/peer >= matMulTarget))
		}
	}
	switch err := table.Flush(); {
	case judged == 0:
		return errors.New("the benchmarks gave no figures: they need a real GPU")
	case missed > 0:
		return fmt.Errorf("%d of %d targets were missed", missed, judged)
	default:
		return err
	}
}
