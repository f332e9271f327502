// Chart draws the speed ratios in the benchmark's JSON files, as SVG.
//
//	go run ./bench/chart results.json > docs/images/speed.svg
package main

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"log"
	"os"
	"slices"
	"strings"
)

// A bar is a row of either of a report's tables.
type bar struct {
	Model, Case, Phase, Against string
	Peer                        string `json:"peer_name"`
	Ratio, Target               float64
	AtLeast                     bool `json:"at_least"`
	Met                         bool
}

func main() {
	var bars []bar
	for _, path := range os.Args[1:] {
		var report struct{ Speed, Scenarios []bar }
		text, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(text, &report)
		}
		if err != nil {
			log.Fatalf("%s: %v", path, err)
		}
		bars = slices.Concat(bars, report.Speed, slices.DeleteFunc(report.Scenarios, func(b bar) bool { return !b.AtLeast }))
	}
	if len(bars) == 0 {
		log.Fatal("name one or more files that the benchmark's --json wrote")
	}
	draw(os.Stdout, bars)
}

func (b bar) group() string {
	return strings.TrimSpace(b.Case+" "+b.Phase) + ", against " + b.Peer + b.Against
}

const (
	width, labelWidth, rowHeight, top = 860, 470, 16, 34
	longest, unit                     = 4.0, 85.0 // the ratio at which bars are cut off, and the length of 1
)

func draw(w io.Writer, bars []bar) {
	var groups []string
	for _, b := range bars {
		if !slices.Contains(groups, b.group()) {
			groups = append(groups, b.group())
		}
	}
	slices.SortStableFunc(bars, func(a, b bar) int { return slices.Index(groups, a.group()) - slices.Index(groups, b.group()) })
	height := top + rowHeight*len(bars) + rowHeight/2*len(groups) + rowHeight/2
	fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="11">`+"\n", width, height)
	fmt.Fprintln(w, `<rect width="100%" height="100%" fill="white"/>`)
	fmt.Fprintln(w, `<text x="8" y="20" font-size="13">weft's rate over that of its reference. The grey line is 1, a black tick is the target, an orange bar misses it, and bars end at 4.</text>`)
	x := func(ratio float64) float64 { return labelWidth + unit*min(ratio, longest) }
	y := top
	for i, b := range bars {
		if i == 0 || b.group() != bars[i-1].group() {
			y += rowHeight / 2
			fmt.Fprintf(w, `<text x="8" y="%d">%s</text>`+"\n", y+11, html.EscapeString(b.group()))
		}
		fmt.Fprintf(w, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-6, y+11, html.EscapeString(b.Model[strings.LastIndex(b.Model, "-")+1:]))
		fmt.Fprintf(w, `<rect x="%d" y="%d" width="%.1f" height="12" fill="%s"/>`, labelWidth, y+1, x(b.Ratio)-labelWidth, map[bool]string{true: "#4db6a6", false: "#e8923a"}[b.Met])
		fmt.Fprintf(w, `<path d="M%.1f %dv14" stroke="black" stroke-width="2"/>`, x(b.Target), y)
		fmt.Fprintf(w, `<text x="%.1f" y="%d">%.2f</text>`+"\n", x(max(b.Ratio, b.Target))+5, y+11, b.Ratio)
		y += rowHeight
	}
	fmt.Fprintf(w, `<path d="M%.1f %dV%d" stroke="grey"/>`+"\n</svg>\n", x(1), top, y)
}
