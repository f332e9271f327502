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
	AVXVNNI             // AVX2 and its dot product of bytes
	AVX512              // F, BW, VL, DQ and VNNI
	AMX                 // AVX512 and tiles of bytes
	ARMv8               // any 64-bit Arm
	NEON                // ARMv8 and its dot product of bytes
)

// Variable is the environment variable that forces a tier.
const Variable = "WEFT_CPU"

var names = []string{Generic: "generic", AVX2: "avx2", AVXVNNI: "avxvnni", AVX512: "avx512", AMX: "amx", ARMv8: "armv8", NEON: "neon"}

func (t Tier) String() string { return names[t] }

// Base is the tier that t extends. They differ only in multiplying quantised weights.
func (t Tier) Base() Tier {
	switch t {
	case AVXVNNI:
		return AVX2
	case AMX:
		return AVX512
	case NEON:
		return ARMv8
	}
	return t
}

// Supported lists the tiers that this CPU runs, slowest first. AMX has never run
// under an operating system, so it is there only if WEFT_CPU names it.
func Supported() []Tier {
	return supported(strings.EqualFold(strings.TrimSpace(os.Getenv(Variable)), AMX.String()))
}

func supported(withAMX bool) []Tier {
	tiers, x := []Tier{Generic}, &cpu.X86
	// Package cpu does not report F16C, which is older than AVX2 on every CPU.
	if x.HasAVX2 && x.HasFMA {
		tiers = append(tiers, AVX2)
		if x.HasAVXVNNI {
			tiers = append(tiers, AVXVNNI)
		}
		if x.HasAVX512F && x.HasAVX512BW && x.HasAVX512VL && x.HasAVX512DQ && x.HasAVX512VNNI {
			tiers = append(tiers, AVX512)
			if withAMX && x.HasAMXTile && x.HasAMXInt8 && mayUseTiles() {
				tiers = append(tiers, AMX)
			}
		}
	}
	if cpu.ARM64.HasASIMD {
		tiers = append(tiers, ARMv8)
		if cpu.ARM64.HasASIMDDP {
			tiers = append(tiers, NEON)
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
	if !slices.Contains(supported(t == AMX), t) {
		return 0, fmt.Errorf("%s is %s, which this CPU cannot run: use %s, or leave it unset", setting, t, Best())
	}
	return t, nil
}
