package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/library"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/source"
	"github.com/weft/weft/split"
)

// verdict says how one type of a model would run.
type verdict struct {
	Name          string `json:"name"`
	Quantize      string `json:"quantize,omitempty"` // the flag's value, if this type is made at load
	Default       bool   `json:"default"`            // the repository's bare name stands for it
	DownloadBytes int64  `json:"download_bytes"`
	Fits          bool   `json:"fits"`
	// MemoryBytes is what it would take or, if it does not fit, the least that it needs.
	MemoryBytes int64    `json:"memory_bytes,omitempty"`
	DiskBytes   int64    `json:"disk_bytes,omitempty"` // of experts that are not in memory
	Context     int      `json:"context,omitempty"`
	Rate        float64  `json:"predicted_decode_tokens_per_second,omitempty"`
	Workers     []string `json:"workers,omitempty"`
	Reason      string   `json:"reason,omitempty"` // why it does not fit, or cannot run

	fileBytes, weightBytes int64
}

func (v verdict) label() string {
	if v.Quantize != "" {
		return v.Name + " --quantize " + v.Quantize
	}
	return v.Name
}

// planTypes judges each type that a repository has, or the one model that another name stands for.
func (p *modelPlanner) planTypes(ctx context.Context, spec source.Spec) error {
	var verdicts []verdict
	err := spec.ReadVariants(ctx, func(v source.Variant) {
		verdicts = append(verdicts, p.judge(ctx, v.Model, verdict{Name: v.Name, Default: v.Default, DownloadBytes: v.DownloadBytes, fileBytes: v.Size})...)
	})
	if err != nil {
		return err
	}
	slices.SortStableFunc(verdicts, func(a, b verdict) int {
		return cmp.Or(cmp.Compare(a.fileBytes, b.fileBytes), cmp.Compare(a.Name, b.Name))
	})
	best, found := bestOf(verdicts)
	if p.settings.JSON {
		err = cli.PrintJSON(verdicts)
	} else if err = printVerdicts(verdicts); err == nil && found {
		if best.DownloadBytes > 0 {
			fmt.Printf("to download it: coordinator pull %s\n", best.Name)
		}
		fmt.Printf("to chat with it: coordinator run --model %s\n", best.label())
	}
	if err == nil && !found {
		return fmt.Errorf("%s cannot run here: %s", spec.Name, leastOf(verdicts).Reason)
	}
	return err
}

// judge completes v for a model. A folder also gets a verdict for each type that it can be converted to.
func (p *modelPlanner) judge(ctx context.Context, m library.Model, v verdict) []verdict {
	verdicts := []verdict{p.judgeAs(ctx, p.files, m, v)}
	if info, err := os.Stat(m.Path); err != nil || !info.IsDir() || p.files.Quantize != nil {
		return verdicts
	}
	v.Default = false
	for _, t := range []graph.Type{graph.Q8_0, graph.Q4_0} {
		files := p.files
		files.Quantize = &t
		if converted := p.judgeAs(ctx, files, m, v); converted.MemoryBytes > 0 {
			verdicts = append(verdicts, converted)
		}
	}
	return verdicts
}

func (p *modelPlanner) judgeAs(ctx context.Context, files modelFiles, m library.Model, v verdict) verdict {
	if files.Quantize != nil {
		v.Quantize = files.Quantize.String()
	}
	err := p.predict(ctx, files, m, func(_ *runner.Runner, plan *split.Plan, summary planSummary) error {
		v.Fits, v.Context, v.Rate = true, summary.Context, summary.Rate
		for _, part := range plan.Parts {
			v.MemoryBytes += part.Bytes()
			v.DiskBytes += part.DiskBytes
			v.weightBytes += part.WeightBytes
			if !slices.Contains(v.Workers, part.Device.Worker) {
				v.Workers = append(v.Workers, part.Device.Worker)
			}
		}
		return nil
	})
	if err != nil {
		v.Reason = strings.ReplaceAll(err.Error(), m.Path, v.Name)
	}
	if short, ok := errors.AsType[*split.FitError](err); ok {
		v.MemoryBytes = short.Need
	}
	return v
}

// bestOf is the default if that fits in memory, else the largest type that does, else the one with least on disk.
func bestOf(verdicts []verdict) (best verdict, found bool) {
	fitting := slices.DeleteFunc(slices.Clone(verdicts), func(v verdict) bool { return !v.Fits })
	if at := slices.IndexFunc(fitting, func(v verdict) bool { return v.Default && v.DiskBytes == 0 }); at >= 0 {
		return fitting[at], true
	} else if len(fitting) == 0 {
		return verdict{}, false
	}
	return slices.MinFunc(fitting, func(a, b verdict) int {
		return cmp.Or(cmp.Compare(a.DiskBytes, b.DiskBytes), cmp.Compare(b.weightBytes, a.weightBytes))
	}), true
}

// leastOf is the type that comes nearest to fitting, or else the first.
func leastOf(verdicts []verdict) verdict {
	return slices.MinFunc(verdicts, func(a, b verdict) int {
		return cmp.Compare(cmp.Or(a.MemoryBytes, math.MaxInt64), cmp.Or(b.MemoryBytes, math.MaxInt64))
	})
}

func printVerdicts(verdicts []verdict) error {
	rows := [][]string{{"MODEL", "DOWNLOAD", "MEMORY", "FITS", "CONTEXT", "TOKENS/S", "WORKERS"}}
	var notes []string
	for _, v := range verdicts {
		label, download, memory := v.label(), "none", cli.Size(v.MemoryBytes)
		if v.Default && len(verdicts) > 1 {
			label += " (default)"
		}
		if v.DownloadBytes > 0 {
			download = cli.Size(v.DownloadBytes)
		}
		switch {
		case v.Fits:
			fits, rate := "yes", "-"
			if v.DiskBytes > 0 {
				fits = "with " + cli.Size(v.DiskBytes) + " on disk"
			}
			if v.Rate > 0 {
				rate = fmt.Sprintf("%.1f", v.Rate)
			}
			rows = append(rows, []string{label, download, memory, fits, strconv.Itoa(v.Context), rate, strings.Join(v.Workers, ",")})
		case v.MemoryBytes > 0:
			rows = append(rows, []string{label, download, memory, "no", "-", "-", "-"})
		default:
			rows = append(rows, []string{label, download, "-", "cannot run", "-", "-", "-"})
			notes = append(notes, v.Reason)
		}
	}
	if err := cli.Table(os.Stdout, rows); err != nil {
		return err
	}
	if _, found := bestOf(verdicts); found { // or else the error has the reason
		for _, note := range notes {
			fmt.Println(cli.Printable(note))
		}
		fmt.Println("\nTOKENS/S is predicted for one answer at a short context.")
	}
	return nil
}
