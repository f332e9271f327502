package models

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

const defaultRopeBase = 10000

// ropeSettings is those of the rotary position encoding, and of the ways to stretch it.
type ropeSettings struct {
	RopeBase     float32 `gguf:"rope.freq_base" hf:"rope_parameters.rope_theta,rope_theta"`
	RopeDims     int64   `gguf:"rope.dimension_count"`
	RotatedShare float64 `hf:"rope_parameters.partial_rotary_factor,partial_rotary_factor"`

	Scaling         string    `gguf:"rope.scaling.type" hf:"rope_parameters.rope_type,rope_parameters.type"`
	Factor          float64   `gguf:"rope.scaling.factor,rope.scale_linear" hf:"rope_parameters.factor"`
	OriginalContext float64   `gguf:"rope.scaling.original_context_length" hf:"original_max_position_embeddings,rope_parameters.original_max_position_embeddings"`
	Gain            float64   `hf:"rope_parameters.attention_factor"` // replaces what the scaling would give
	ExtraGain       float64   `gguf:"rope.scaling.attn_factor"`       // multiplies it
	LowFrequency    float64   `hf:"rope_parameters.low_freq_factor"`
	HighFrequency   float64   `hf:"rope_parameters.high_freq_factor"`
	Short           []float32 `hf:"rope_parameters.short_factor"`
	Long            []float32 `hf:"rope_parameters.long_factor"`

	FastTurns   float64 `gguf:"rope.scaling.yarn_beta_fast" hf:"rope_parameters.beta_fast"`
	SlowTurns   float64 `gguf:"rope.scaling.yarn_beta_slow" hf:"rope_parameters.beta_slow"`
	Truncate    *bool   `hf:"rope_parameters.truncate"`
	MScale      float64 `hf:"rope_parameters.mscale"`
	MScaleOfAll float64 `hf:"rope_parameters.mscale_all_dim"`
	// Families read this in different ways. One that knows it clears it, once it has set the two above.
	LogMultiplier float64 `gguf:"rope.scaling.yarn_log_multiplier"`

	_ modelfile.Only `gguf:"rope.scaling.alpha" only:"0"`
	_ modelfile.Only `gguf:"rope.freq_scale" only:"1"`
}

// rope returns the encoding for heads of a size, and lengthens c's context where the
// scaling says to. It takes any factors that a GGUF holds as tensors out of f.
func (s ropeSettings) rope(f *modelfile.File, c *nn.Config, headDim int64) (nn.Rope, error) {
	r := nn.Rope{Base: cmp.Or(s.RopeBase, defaultRopeBase), Dims: cmp.Or(s.RopeDims, int64(float64(headDim)*cmp.Or(s.RotatedShare, 1)))}
	if r.Dims < 1 || r.Dims > headDim {
		return r, fmt.Errorf("the number of rotated dimensions is %d, and must be from 1 to %d", r.Dims, headDim)
	}
	if s.LogMultiplier != 0 {
		return r, errors.New("rope.scaling.yarn_log_multiplier is not supported in this family: use the model's standard-context version")
	}
	s.OriginalContext = cmp.Or(s.OriginalContext, float64(c.Context))
	if !f.IsFolder {
		if err := s.takeFactors(f.Tensors, &r); err != nil {
			return r, err
		}
	}
	if err := s.scale(&r, c); err != nil {
		return r, err
	}
	if s.ExtraGain != 0 {
		r.Gain = float32(float64(cmp.Or(r.Gain, 1)) * s.ExtraGain)
	}
	if s.OriginalContext < 1 || r.Gain != 0 && !positive(r.Gain) {
		return r, errors.New("the rope scaling's original context and attention factor must be positive")
	}
	return r, nil
}

func (s *ropeSettings) takeFactors(tensors modelfile.Tensors, r *nn.Rope) (err error) {
	for name, into := range map[string]*[]float32{"rope_freqs.weight": &r.Divisors, "rope_factors_short.weight": &s.Short, "rope_factors_long.weight": &s.Long} {
		t, ok := tensors[name]
		if !ok {
			continue
		}
		if delete(tensors, name); t.Len() != r.Dims/2 {
			return fmt.Errorf("tensor %q has %d values, not %d", name, t.Len(), r.Dims/2)
		}
		if *into, err = modelfile.Floats(t); err != nil {
			return err
		}
		if err := checkDivisors(*r, *into); err != nil {
			return err
		}
	}
	switch {
	case s.Short != nil || s.Long != nil:
		s.Scaling, s.Gain = "longrope", 1
	case s.Scaling == "" || s.Scaling == "linear":
		if s.Scaling = "linear"; s.Factor == 0 {
			s.Scaling = "none"
		}
	}
	return nil
}

func (s ropeSettings) scale(r *nn.Rope, c *nn.Config) error {
	switch s.Scaling {
	case "", "default", "none", "mrope": // the last has several axes, which only an image tells apart
		return nil
	case "linear":
		return stretch(r, func(int) float64 { return s.Factor })
	case "llama3":
		return stretch(r, func(pair int) float64 { return s.llama3Divisor(r.Unscaled(pair)) })
	case "yarn":
		gain := s.yarnGain(1)
		if s.MScale != 0 && s.MScaleOfAll != 0 {
			gain = s.yarnGain(s.MScale) / s.yarnGain(s.MScaleOfAll)
		}
		r.Gain, c.Context = float32(cmp.Or(s.Gain, gain)), max(c.Context, int64(min(s.Factor*s.OriginalContext, math.MaxInt32)))
		return stretch(r, s.yarnDivisor(*r))
	case "longrope":
		factor := cmp.Or(s.Factor, float64(c.Context)/s.OriginalContext)
		r.Divisors, r.LongDivisors, r.ShortContext = s.Short, s.Long, int64(s.OriginalContext)
		r.Gain = float32(cmp.Or(s.Gain, math.Sqrt(1+math.Log(max(factor, 1))/math.Log(s.OriginalContext))))
		return cmp.Or(checkDivisors(*r, s.Short), checkDivisors(*r, s.Long))
	}
	return fmt.Errorf("rope scaling %.40q is not supported (linear, llama3, yarn and longrope are): use the model's standard-context version", s.Scaling)
}

// stretch divides each pair's frequency by what divisor gives for it.
func stretch(r *nn.Rope, divisor func(pair int) float64) error {
	divisors := make([]float32, r.Dims/2)
	for i := range divisors {
		if divisors[i] = float32(divisor(i)); r.Divisors != nil {
			divisors[i] *= r.Divisors[i]
		}
	}
	r.Divisors = divisors
	return checkDivisors(*r, divisors)
}

func checkDivisors(r nn.Rope, divisors []float32) error {
	if pairs := r.Dims / 2; int64(len(divisors)) != pairs {
		return fmt.Errorf("there are %d rope scaling factors, and %d pairs to rotate", len(divisors), pairs)
	}
	for _, d := range divisors {
		if !positive(d) {
			return errors.New("the rope scaling factors must be positive")
		}
	}
	return nil
}

func positive(x float32) bool { return x > 0 && x <= math.MaxFloat32 }

// llama3Divisor leaves alone the pairs that turn many times over the original
// context, slows by the whole factor those that turn little, and blends between.
func (s ropeSettings) llama3Divisor(frequency float64) float64 {
	switch turns := s.OriginalContext * frequency / (2 * math.Pi); {
	case turns >= s.HighFrequency:
		return 1
	case turns <= s.LowFrequency:
		return s.Factor
	default:
		return s.blend((turns - s.LowFrequency) / (s.HighFrequency - s.LowFrequency))
	}
}

// yarnDivisor is like llama3Divisor, but blends by the pair's index.
func (s ropeSettings) yarnDivisor(r nn.Rope) func(pair int) float64 {
	pairThatTurns := func(times float64) float64 {
		return float64(r.Dims) / 2 * math.Log(s.OriginalContext/(2*math.Pi*times)) / math.Log(float64(r.Base))
	}
	first, last := pairThatTurns(cmp.Or(s.FastTurns, 32)), pairThatTurns(cmp.Or(s.SlowTurns, 1))
	if s.Truncate == nil || *s.Truncate {
		first, last = math.Floor(first), math.Ceil(last)
	}
	first, last = max(first, 0), min(last, float64(r.Dims-1))
	return func(pair int) float64 {
		slowed := (float64(pair) - first) / max(last-first, 0.001)
		return s.blend(1 - min(max(slowed, 0), 1))
	}
}

func (s ropeSettings) yarnGain(mscale float64) float64 {
	return 1 + mscale*math.Log(max(s.Factor, 1))/10
}

// blend is the divisor that keeps a share of a frequency and slows the rest.
func (s ropeSettings) blend(kept float64) float64 { return 1 / (kept + (1-kept)/s.Factor) }
