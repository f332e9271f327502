// Package tier names the families of CPU kernels and picks one.
package tier

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/cpu"
)

// Tier is a family of kernels.
type Tier int

// The tiers, slowest first.
const (
	Generic Tier = iota // plain Go
	AVX2                // with FMA and F16C
	AVX512              // F, BW, VL, DQ and VNNI
)

// Variable is the environment variable that forces a tier.
const Variable = "WEFT_CPU"

var names = []string{Generic: "generic", AVX2: "avx2", AVX512: "avx512"}

func (t Tier) String() string { return names[t] }

// Supported lists the tiers that this CPU runs, slowest first.
func Supported() []Tier {
	tiers, x := []Tier{Generic}, &cpu.X86
	// Package cpu does not report F16C, which is older than AVX2 on every CPU.
	if x.HasAVX2 && x.HasFMA {
		tiers = append(tiers, AVX2)
		if x.HasAVX512F && x.HasAVX512BW && x.HasAVX512VL && x.HasAVX512DQ && x.HasAVX512VNNI {
			tiers = append(tiers, AVX512)
		}
	}
	return tiers
}

// Best is the fastest tier that this CPU runs.
func Best() Tier { return slices.Max(Supported()) }

// Select returns the named tier. An empty name means the one in WEFT_CPU, or
// else the best.
func Select(name string) (Tier, error) {
	setting := "the CPU tier"
	if name == "" {
		setting = Variable
	}
	name = strings.TrimSpace(cmp.Or(name, os.Getenv(Variable)))
	if name == "" {
		return Best(), nil
	}
	t := Tier(slices.Index(names, strings.ToLower(name)))
	if t < 0 {
		return 0, fmt.Errorf("%s is %q: use one of %s", setting, name, strings.Join(names, ", "))
	}
	if !slices.Contains(Supported(), t) {
		return 0, fmt.Errorf("%s is %s, which this CPU cannot run: use %s, or leave it unset", setting, t, Best())
	}
	return t, nil
}
