package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
)

type report struct {
	Version  int         `json:"version"`
	CPU      string      `json:"cpu"`
	Cores    []int       `json:"cores"`
	Rounds   int         `json:"rounds"`
	Workload workload    `json:"workload"`
	Speed    []speedRow  `json:"speed"`
	Memory   []memoryRow `json:"memory"`
	Runs     []runs      `json:"runs"`

	TouchedGiB uint16        `json:"touched_gib"`
	Scenarios  []scenarioRow `json:"scenarios"`
}

type label struct {
	Model string `json:"model"`
	Case  string `json:"case"`
}

// A speedRow holds medians, in tokens per second.
type speedRow struct {
	label
	Phase    phase   `json:"phase"`
	Weft     float64 `json:"weft"`
	Peer     float64 `json:"peer"`
	PeerName string  `json:"peer_name"`
	Ratio    float64 `json:"ratio"`
	Least    float64 `json:"least_ratio"` // of any one round
	Most     float64 `json:"most_ratio"`
	Target   float64 `json:"target"`
	Met      bool    `json:"met"`
}

// A memoryRow holds the worst of the rounds, in bytes.
type memoryRow struct {
	label
	WorkersPeak  int64 `json:"workers_peak"`
	WorkersLimit int64 `json:"workers_limit"`
	HeapPeak     int64 `json:"heap_peak"`
	Met          bool  `json:"met"`
}

// runs holds each engine's samples, by its name.
type runs struct {
	label
	Samples map[string][]sample `json:"samples"`
}

func rates(samples []sample, p phase) (rates []float64) {
	for _, s := range samples {
		rates = append(rates, s.rate(p))
	}
	return rates
}

// add leaves out a target whose peer was not run.
func (r *report) add(t trial, samples map[string][]sample) {
	l, ours := label{t.modelName(), t.name}, samples[weft{}.String()]
	r.Runs = append(r.Runs, runs{l, samples})
	for _, goal := range t.targets {
		peer := goal.peer
		if peer == fasterPeer {
			peer = faster(rates(samples[llamaName], goal.phase), rates(samples[ikName], goal.phase))
		}
		if samples[peer] == nil {
			continue
		}
		row := comparison{Samples: rates(ours, goal.phase), References: rates(samples[peer], goal.phase), Target: goal.ratio, AtLeast: true}.row(l)
		r.Speed = append(r.Speed, speedRow{
			label: l, Phase: goal.phase, Weft: row.Weft, Peer: row.Reference, PeerName: peer,
			Ratio: row.Ratio, Least: row.Least, Most: row.Most, Target: goal.ratio, Met: row.Met,
		})
	}

	held := float64(ours[0].WeightBytes + ours[0].StateBytes)
	m := memoryRow{label: l, WorkersLimit: int64(workerMemoryFactor*held) + workerMemorySlack*int64(t.workers)}
	for _, s := range ours {
		m.WorkersPeak, m.HeapPeak = max(m.WorkersPeak, s.WorkersPeak), max(m.HeapPeak, s.HeapPeak)
	}
	m.Met = m.WorkersPeak <= m.WorkersLimit && m.HeapPeak <= heapLimit
	r.Memory = append(r.Memory, m)
}

// faster names the peer with the higher median. ik_llama.cpp may not have been run.
func faster(llamaRates, ikRates []float64) string {
	if len(ikRates) > 0 && median(ikRates) > median(llamaRates) {
		return ikName
	}
	return llamaName
}

func median(values []float64) float64 {
	s := slices.Sorted(slices.Values(values))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

func (r *report) missed() (n int) {
	for _, row := range r.Speed {
		if !row.Met {
			n++
		}
	}
	for _, row := range r.Memory {
		if !row.Met {
			n++
		}
	}
	for _, row := range r.Scenarios {
		if !row.Met {
			n++
		}
	}
	return n
}

// write prints the tables, and saves the JSON if there is a path for it.
func (r *report) write(jsonPath string) error {
	if len(r.Runs)+len(r.Scenarios) == 0 {
		return nil
	}
	if len(r.Runs) > 0 {
		fmt.Print(r.markdown())
	}
	if len(r.Scenarios) > 0 {
		fmt.Printf("\nScenarios on %s, %d cores, with --touch-memory %d. Medians.\n\n%s", r.CPU, len(r.Cores), r.TouchedGiB, scenarioTable(r.Scenarios))
	}
	if jsonPath == "" {
		return nil
	}
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(jsonPath, append(text, '\n'), 0o600)
}

func (r *report) markdown() string {
	verdict := map[bool]string{true: "yes", false: "**no**"}
	var b strings.Builder
	fmt.Fprintf(&b, "%s, %d cores. Tokens per second, median of %d: prefill of %d tokens and decode of %d, at depth %d.\n\n",
		r.CPU, len(r.Cores), r.Rounds, r.Workload.PromptTokens, r.Workload.DecodeTokens, r.Workload.Depth)
	b.WriteString("| model | case | phase | weft | peer | which is | ratio | range | target | met |\n|---|---|---|--:|--:|---|--:|--:|--:|---|\n")
	for _, s := range r.Speed {
		fmt.Fprintf(&b, "| %s | %s | %s | %.1f | %.1f | %s | %.2f | %.2f–%.2f | %.2f | %s |\n",
			s.Model, s.Case, s.Phase, s.Weft, s.Peer, s.PeerName, s.Ratio, s.Least, s.Most, s.Target, verdict[s.Met])
	}
	b.WriteString("\nPeak memory in MB, worst round. The workers' figure is resident memory, summed.\n\n")
	b.WriteString("| model | case | workers | limit | coordinator's heap | limit | met |\n|---|---|--:|--:|--:|--:|---|\n")
	for _, m := range r.Memory {
		fmt.Fprintf(&b, "| %s | %s | %d | %d | %d | %d | %s |\n",
			m.Model, m.Case, m.WorkersPeak/1e6, m.WorkersLimit/1e6, m.HeapPeak/1e6, int(heapLimit/1e6), verdict[m.Met])
	}
	return b.String()
}
