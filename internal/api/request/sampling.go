package request

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/runner"
)

const (
	useFilters   = "leave it out, and use top_k, top_p, min_p and temperature"
	usePenalties = "leave it out, and use repeat_penalty or frequency_penalty"
)

var lackedInSampling = []Lacked{
	{Name: "typical_p", Neutral: `[1]`, Advice: useFilters},
	{Name: "tfs_z", Neutral: `[1]`, Advice: useFilters},
	{Name: "top_a", Neutral: Off, Advice: useFilters},
	{Name: "top_n_sigma", Neutral: `[-1, 0]`, Advice: useFilters},
	{Name: "min_keep", Neutral: `[0, 1]`, Advice: useFilters},
	{Name: "mirostat", Neutral: Off, Advice: useFilters},
	{Name: "dynatemp_range", Neutral: Off, Advice: useFilters},
	{Name: "xtc_probability", Neutral: Off, Advice: useFilters},
	{Name: "adaptive_target", Neutral: `[-1, -0.01]`, Advice: useFilters},
	{Name: "dry_multiplier", Neutral: Off, Advice: usePenalties},
	{Name: "repetition_detection", Neutral: Empty, Advice: usePenalties},
}

// ReadSampling takes the sampler's settings, which all APIs name alike, and refuses the samplers that weft lacks.
func ReadSampling(o Object) runner.Sampling {
	s := runner.Sampling{
		Temperature:      o.Get("temperature").Number(0, maxSetting),
		TopP:             o.Get("top_p").Number(0, 1),
		MinP:             o.Get("min_p").Number(0, 1),
		TopK:             o.Get("top_k").Limit(0),
		Seed:             readSeed(o.Get("seed").Scalar()),
		RepeatPenalty:    o.Either("repeat_penalty", "repetition_penalty").Number(1.0/maxSetting, maxSetting),
		FrequencyPenalty: o.Get("frequency_penalty").Number(-maxSetting, maxSetting),
		PresencePenalty:  o.Get("presence_penalty").Number(-maxSetting, maxSetting),
		Biases:           readBiases(o.Get("logit_bias")),
	}
	if s.TopP != nil && *s.TopP == 0 {
		s.Temperature = new(0.0) // to OpenAI that keeps only the best token, and to the sampler it is off
	}
	o.Refuse(lackedInSampling)
	readRepeatWindow(o.Get("repeat_last_n"), &s)
	readSamplers(o.Get("samplers"), &s)
	return s
}

// readRepeatWindow takes llama-server's repeat_last_n, where −1 is the whole text and 0 turns the penalty off.
func readRepeatWindow(f Field, s *runner.Sampling) {
	const absent = -2
	switch last := f.Integer(-1, math.MaxInt32, absent); last {
	case absent:
	case 0:
		s.RepeatPenalty = new(1.0)
	default:
		s.RepeatWindow = &last
	}
}

// readSeed takes any 64 bits. As in llama-server, -1 asks for a random seed.
func readSeed(f Field) *uint64 {
	const what = "a whole number of at most 64 bits"
	if !f.Is(f.Type == gjson.Number, what) || f.Num == -1 {
		return nil
	}
	if seed, err := strconv.ParseUint(f.Raw, 10, 64); err == nil {
		return &seed
	}
	if !f.isWhole() || f.Num < math.MinInt64 || f.Num >= math.MaxInt64 {
		f.Want(what)
	}
	return new(uint64(f.Int()))
}

// readBiases takes an object or, as llama-server does, an array of pairs.
func readBiases(f Field) map[int32]float32 {
	if !f.Given() || f.IsEmpty() {
		return nil
	}
	biases := map[int32]float32{}
	add := func(token string, bias Field) {
		id, err := strconv.ParseUint(token, 10, 31)
		if err != nil {
			f.Fail("has the token %q, which must be given by its id", Excerpt(token))
		}
		if biases[int32(id)] = readBias(bias); len(biases) > nn.MaxBiases {
			f.Fail("has more than %d tokens", nn.MaxBiases)
		}
	}
	if f.IsArray() {
		f.Each(func(item Field) {
			var pair [2]Field
			size := 0
			item.Each(func(f Field) { pair[min(size, 1)], size = f, size+1 })
			if !item.IsArray() || size != len(pair) {
				item.Want("a token's id and its bias")
				return
			}
			add(cmp.Or(pair[0].Str, pair[0].Raw), pair[1])
		})
		return biases
	}
	for token, bias := range f.Object().All() {
		add(token, bias.Required())
	}
	return biases
}

// readBias cuts a bias to OpenAI's range, at whose ends a token is banned or forced. False bans.
func readBias(f Field) float32 {
	if f.Type == gjson.False {
		return -maxSetting
	}
	f = f.Scalar()
	f.Is(f.Type == gjson.Number, "a number, or false to ban the token")
	return float32(min(max(f.Num, -maxSetting), maxSetting))
}

// readSamplers takes llama-server's list of samplers, as names or letters, where those that
// the engine has are in the engine's order. Any of them that is left out is turned off.
func readSamplers(f Field, s *runner.Sampling) {
	const order, most = "kpmt", 64
	if !f.Given() || f.isAmong(Empty) {
		return
	}
	letters := f.Str
	if !f.IsText() {
		letters = strings.Join(List(f, 0, most, func(f Field) string { return samplerLetters[f.Text()] }), "")
	}
	only := func(text, kept string) string {
		return string(slices.DeleteFunc([]byte(text), func(c byte) bool { return strings.IndexByte(kept, c) < 0 }))
	}
	if len(letters) > most || only(letters, order) != only(order, letters) {
		f.Unsupported("leave it out, since the order is always top_k, top_p, min_p and temperature")
	}
	if !strings.Contains(letters, "k") {
		s.TopK = new(0)
	}
	if !strings.Contains(letters, "p") {
		s.TopP = new(1.0)
	}
	if !strings.Contains(letters, "m") {
		s.MinP = new(0.0)
	}
	if strings.Contains(letters, "i") {
		s.Temperature = new(0.0) // the infill sampler drops all but the likeliest few tokens
	} else if !strings.Contains(letters, "t") {
		s.Temperature = new(1.0)
	}
}

var samplerLetters = map[string]string{"top_k": "k", "top_p": "p", "min_p": "m", "temperature": "t", "infill": "i"}
