package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

const defaultRopeBase = 10000

// Rope describes the rotary position encoding. Pair i of a head turns by
// position · Base^(−2i/Dims) / Divisors[i].
type Rope struct {
	Dims int64
	Base float32
	// Interleaved pairs neighbours, rather than value i with value i + Dims/2.
	Interleaved bool
	// Divisors stretch the wavelengths for long contexts, and may be nil.
	Divisors []float32
	// LongDivisors, if not nil, replace them in a context longer than ShortContext.
	LongDivisors []float32
	ShortContext int64
	// Gain, if not 0, multiplies the rotated values of queries and keys.
	Gain float32
}

// Frequencies is how far each pair turns per position, in a context of the given length.
func (r Rope) Frequencies(context int64) []float32 {
	divisors := r.Divisors
	if r.LongDivisors != nil && context > r.ShortContext {
		divisors = r.LongDivisors
	}
	frequencies := make([]float32, max(r.Dims/2, 1))
	for i := range frequencies {
		f := r.unscaled(i)
		if i < len(divisors) {
			f /= float64(divisors[i])
		}
		frequencies[i] = float32(f)
	}
	return frequencies
}

func (r Rope) unscaled(pair int) float64 {
	return math.Pow(float64(r.Base), -2*float64(pair)/float64(r.Dims))
}

// scaling is a way to stretch a rope. The tags are those of config.json.
type scaling struct {
	Kind            string    `json:"rope_type"`
	Factor          float64   `json:"factor"`
	OriginalContext float64   `json:"original_max_position_embeddings"`
	Gain            float64   `json:"attention_factor"`
	LowFrequency    float64   `json:"low_freq_factor"`
	HighFrequency   float64   `json:"high_freq_factor"`
	FastTurns       float64   `json:"beta_fast"`
	SlowTurns       float64   `json:"beta_slow"`
	Short           []float32 `json:"short_factor"`
	Long            []float32 `json:"long_factor"`
}

// scale stretches c's rope, and lengthens its context where the scaling says to.
func (c *Config) scale(s scaling) error {
	r := &c.Rope
	s.OriginalContext = cmp.Or(s.OriginalContext, float64(c.Context))
	var err error
	switch s.Kind {
	case "", "default", "none":
	case "linear":
		err = r.stretch(func(int) float64 { return s.Factor })
	case "llama3":
		err = r.stretch(func(pair int) float64 { return s.llama3Divisor(r.unscaled(pair)) })
	case "yarn":
		r.Gain = float32(cmp.Or(s.Gain, yarnGain(s.Factor)))
		if err = r.stretch(s.yarnDivisor(*r)); err == nil {
			c.Context = max(c.Context, int64(min(s.Factor*s.OriginalContext, math.MaxInt32)))
		}
	case "longrope":
		err = r.setLong(s, cmp.Or(s.Factor, float64(c.Context)/s.OriginalContext))
	default:
		err = fmt.Errorf("rope scaling %q is not supported (linear, llama3, yarn and longrope are): use the model's standard-context version", s.Kind)
	}
	if err == nil && (s.OriginalContext < 1 || r.Gain != 0 && !positive(r.Gain)) {
		return errors.New("the rope scaling's original context and attention factor must be positive")
	}
	return err
}

// stretch divides each pair's frequency by what divisor gives for it.
func (r *Rope) stretch(divisor func(pair int) float64) error {
	divisors := make([]float32, r.Dims/2)
	for i := range divisors {
		if divisors[i] = float32(divisor(i)); r.Divisors != nil {
			divisors[i] *= r.Divisors[i]
		}
	}
	r.Divisors = divisors
	return r.checkDivisors(divisors)
}

func (r *Rope) checkDivisors(divisors []float32) error {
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

func (r *Rope) setLong(s scaling, factor float64) error {
	r.Divisors, r.LongDivisors, r.ShortContext = s.Short, s.Long, int64(min(s.OriginalContext, math.MaxInt32))
	r.Gain = float32(cmp.Or(s.Gain, math.Sqrt(1+math.Log(max(factor, 1))/math.Log(s.OriginalContext))))
	return cmp.Or(r.checkDivisors(s.Short), r.checkDivisors(s.Long))
}

// llama3Divisor leaves alone the pairs that turn many times over the original
// context, slows by the whole factor those that turn little, and blends between.
func (s scaling) llama3Divisor(frequency float64) float64 {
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
func (s scaling) yarnDivisor(r Rope) func(pair int) float64 {
	pairThatTurns := func(times float64) float64 {
		return float64(r.Dims) / 2 * math.Log(s.OriginalContext/(2*math.Pi*times)) / math.Log(float64(r.Base))
	}
	first := max(math.Floor(pairThatTurns(cmp.Or(s.FastTurns, 32))), 0)
	last := min(math.Ceil(pairThatTurns(cmp.Or(s.SlowTurns, 1))), float64(r.Dims-1))
	return func(pair int) float64 {
		slowed := (float64(pair) - first) / max(last-first, 0.001)
		return s.blend(1 - min(max(slowed, 0), 1))
	}
}

func yarnGain(factor float64) float64 { return 1 + math.Log(max(factor, 1))/10 }

// blend is the divisor that keeps a share of a frequency and slows the rest.
func (s scaling) blend(kept float64) float64 { return 1 / (kept + (1-kept)/s.Factor) }
