package coordinator

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/split"
)

type splitSummary struct {
	Worker string `json:"worker"`
	Device string `json:"device"`
	Nodes  int    `json:"nodes"`
	// The first and last names among its nodes and their weights.
	First  string `json:"first"`
	Last   string `json:"last"`
	Needs  []int  `json:"needs"`
	Reason string `json:"reason"`
}

type partSummary struct {
	Worker       string `json:"worker"`
	Device       string `json:"device"`
	WeightBytes  int64  `json:"weight_bytes"`
	StateBytes   int64  `json:"state_bytes"`
	ScratchBytes int64  `json:"scratch_bytes"`
	FreeBytes    int64  `json:"free_memory_bytes"`
	// DiskBytes is the experts that are not in memory.
	DiskBytes int64 `json:"disk_bytes,omitempty"`
}

type planSummary struct {
	Parallel split.Parallel `json:"parallel"`
	Context  int            `json:"context,omitempty"` // of a model
	// Rate is runs of one row in a second: for a model, tokens at a short context.
	Rate float64 `json:"predicted_decode_tokens_per_second,omitempty"`
	// DraftHead is set if the model's own is loaded. Rate leaves out what it gains.
	DraftHead bool `json:"draft_head,omitempty"`
	// DiskShare is the part of a token's predicted time that goes to reading experts from disks.
	DiskShare float64          `json:"predicted_disk_share,omitempty"`
	Splits    []splitSummary   `json:"splits"`
	Devices   []partSummary    `json:"devices"`
	Gathers   map[graph.Op]int `json:"gathers,omitempty"`
	Mirrors   []mirrorSummary  `json:"mirrors,omitempty"`
	// Copies is the further ones that serve would load while clients wait.
	Copies []planSummary `json:"copies,omitempty"`
	// Encoder is the plan of a model's image encoder. NoImages is why it cannot have one that is there.
	Encoder  *planSummary `json:"encoder,omitempty"`
	NoImages string       `json:"no_images,omitempty"`
}

// summarize gives an entry for each split. Where tensors are shared there are two
// splits a layer on every device, so it gives one for each device.
func summarize(p *split.Plan) []splitSummary {
	summaries := []splitSummary{}
	entryOf := make([]int, len(p.Splits))
	for i, s := range p.Splits {
		if entryOf[i] = i; p.Parallel == split.Tensor {
			entryOf[i] = s.Part
		}
		if d := p.Parts[s.Part].Device; entryOf[i] == len(summaries) {
			summaries = append(summaries, splitSummary{Worker: d.Worker, Device: d.Name, Needs: []int{}, Reason: s.Reason})
		}
		entry := &summaries[entryOf[i]]
		entry.Nodes += len(s.Nodes)
		for _, need := range s.Needs {
			if !slices.Contains(entry.Needs, entryOf[need]) {
				entry.Needs = append(entry.Needs, entryOf[need])
			}
		}
		for _, n := range s.Nodes {
			if name := nameOf(n); name != "" {
				entry.First, entry.Last = cmp.Or(entry.First, name), name
			}
		}
	}
	return summaries
}

func predictedRate(p *split.Plan) float64 {
	if p.Seconds == 0 {
		return 0
	}
	return 1 / p.Seconds
}

func nameOf(n *graph.Node) string {
	name := n.Name()
	for _, operand := range n.Operands() {
		if operand.Resident() {
			name = cmp.Or(name, operand.Name())
		}
	}
	return name
}

func summarizePlan(p *split.Plan) planSummary {
	summary := planSummary{Parallel: p.Parallel, Splits: summarize(p), Gathers: p.Gathers}
	for _, part := range p.Parts {
		d := part.Device
		summary.Devices = append(summary.Devices, partSummary{d.Worker, d.Name, part.WeightBytes, part.StateBytes, part.ScratchBytes, d.FreeMemory, part.DiskBytes})
	}
	return summary
}

func printPlan(s *cli.Plan, p *split.Plan, g *graph.Graph, summary planSummary) error {
	switch {
	case s.DOT:
		_, err := fmt.Print(p.DOT(g))
		return err
	case s.JSON:
		return cli.PrintJSON(summary)
	}
	if err := summary.printTables(); err != nil || s.Graph != "" {
		return err
	}
	summary.printPaging()
	printMirrors(summary.Mirrors)
	for i, another := range summary.Copies {
		fmt.Printf("\ncopy %d, while clients wait:\n", i+2)
		if err := another.printTables(); err != nil {
			return err
		}
	}
	if summary.Encoder != nil {
		fmt.Print("\nimage encoder:\n")
		if err := summary.Encoder.printTables(); err != nil {
			return err
		}
	} else if summary.NoImages != "" {
		fmt.Printf("\nthe model will read text only: %s\n", cli.Printable(summary.NoImages))
	}
	if summary.DraftHead {
		fmt.Print("\nthe model's draft head is loaded, and may make answers faster than predicted\n")
	}
	if fmt.Printf("\ncontext: %d tokens\n", summary.Context); summary.Rate == 0 {
		return nil
	}
	_, err := fmt.Printf("predicted decode: %.1f tokens/s with --parallel %s, at a short context\n", summary.Rate, p.Parallel)
	return err
}

func (p planSummary) printPaging() {
	for _, d := range p.Devices {
		if d.DiskBytes > 0 {
			fmt.Printf("\n%s/%s has no room for %s of its experts, and reads them from its disk when they are chosen\n", d.Worker, d.Device, cli.Size(d.DiskBytes))
		}
	}
	if p.DiskShare > 0 {
		fmt.Printf("that takes up to %.0f%% of a token's time: more memory or a further worker would save it\n", 100*p.DiskShare)
	}
}

func (p planSummary) printTables() error {
	splits := [][]string{{"SPLIT", "DEVICE", "NODES", "FROM", "TO", "NEEDS", "WHY"}}
	for i, s := range p.Splits {
		splits = append(splits, []string{strconv.Itoa(i), s.Worker + "/" + s.Device, strconv.Itoa(s.Nodes), s.First, s.Last, fmt.Sprint(s.Needs), s.Reason})
	}
	if err := cli.Table(os.Stdout, splits); err != nil {
		return err
	}
	for _, op := range slices.Sorted(maps.Keys(p.Gathers)) {
		fmt.Printf("%s has no sharding rule, so the workers gather its operands (nodes: %d)\n", op, p.Gathers[op])
	}
	fmt.Println()
	memory := [][]string{{"DEVICE", "WEIGHTS", "STATE", "SCRATCH", "FREE"}}
	for _, d := range p.Devices {
		memory = append(memory, []string{d.Worker + "/" + d.Device, cli.Size(d.WeightBytes), cli.Size(d.StateBytes), cli.Size(d.ScratchBytes), cli.Size(d.FreeBytes)})
	}
	return cli.Table(os.Stdout, memory)
}
