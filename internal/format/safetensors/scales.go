package safetensors

import (
	"slices"
	"strings"
)

// conventions are the ways in which checkpoints name quantised weights and their
// scales. Each name is a common stem and one of these endings.
var conventions = []struct {
	dtypes                   []string
	weights, scales, unified string
}{
	{fp8, "", "_scale_inv", ""},                                     // DeepSeek V3, Qwen, MiniMax and transformers
	{fp8, "", "_scale", ""},                                         // compressed-tensors and ModelOpt
	{fp8, ".weight", ".qscale_weight", ".weight"},                   // Mistral's own layout
	{fp8, ".weight", ".scale", ".weight"},                           // DeepSeek V4
	{nibbles, ".weight", ".scale", ".weight"},                       // DeepSeek V4's experts
	{nibbles, "_blocks", "_scales", ""},                             // gpt-oss
	{nibbles, ".weight_packed", ".weight_scale", ".weight"},         // compressed-tensors
	{[]string{"I32"}, ".weight_packed", ".weight_scale", ".weight"}, // its 4-bit integers, as in Kimi K2.5
}

var (
	fp8     = []string{"F8_E4M3"}
	nibbles = []string{"U8", "I8"}
)

// activationScales end the names of the scales with which other engines round
// activations to FP8. weft does not round them.
var activationScales = []string{"_activation_scale", ".activation_scale", ".input_scale", ".qscale_act"}

// foldScales makes one entry of each pair of weights and scales.
func (f *File) foldScales() {
	for _, name := range f.Names() {
		for _, c := range conventions {
			stem, matches := strings.CutSuffix(name, c.weights)
			weights, unified := f.entries[name], stem+c.unified
			scales, found := f.entries[stem+c.scales]
			_, taken := f.entries[unified]
			if !matches || !found || !slices.Contains(c.dtypes, weights.DType) || taken && unified != name {
				continue
			}
			weights.scales = &scales
			delete(f.entries, name)
			delete(f.entries, stem+c.scales)
			f.entries[unified] = weights
			delete(f.entries, stem+".weight_shape") // which repeats what the configuration says
			for _, ending := range activationScales {
				delete(f.entries, strings.TrimSuffix(unified, ".weight")+ending)
			}
			break
		}
	}
}

// isExponent reports whether an entry holds E8M0 scales: powers of two, biased by 127.
func (e Entry) isExponent() bool { return e.DType == "F8_E8M0" || e.DType == "U8" }
