package openai

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/runner"
)

// The limits on a request, besides the size of its body.
const (
	MaxChoices     = 64 // n times the number of prompts
	maxTokens      = 1 << 24
	maxStops       = 128
	maxStopBytes   = 1024
	maxTopLogProbs = 20
	maxNameBytes   = 256
	maxModelBytes  = 4096
	maxInputs      = 2048
	// maxSetting bounds the temperature, the penalties and the biases.
	maxSetting = 100
)

// Generation is what chat and text completions share. A nil field was not given.
type Generation struct {
	Model        string
	Stream       bool
	IncludeUsage bool
	Choices      int
	MaxTokens    int // 0 is no limit
	Stop         []string
	KeepStop     bool    // the stop string ends the text, and is not cut from it
	StopTokens   []int32 // end an answer, and are no part of it
	IgnoreEnd    bool
	LogProbs     bool
	TopLogProbs  int

	runner.Sampling
}

func readGeneration(o object, defaultTokens int) Generation {
	g := Generation{
		Model:        readModel(o),
		Stream:       o.get("stream").flag(),
		IncludeUsage: o.get("stream_options").object().get("include_usage").flag(),
		Choices:      o.either("n", "n_cmpl").integer(1, MaxChoices, 1),
		MaxTokens:    or(o.either("n_predict", "max_completion_tokens", "max_tokens").limit(1), defaultTokens),
		Stop:         readStop(o.get("stop")),
		KeepStop:     o.get("include_stop_str_in_output").flag(),
		StopTokens:   list(o.get("stop_token_ids"), 0, maxStops, readToken),
		IgnoreEnd:    o.get("ignore_eos").flag(),

		Sampling: runner.Sampling{
			Temperature:      o.get("temperature").number(0, maxSetting),
			TopP:             o.get("top_p").number(0, 1),
			MinP:             o.get("min_p").number(0, 1),
			TopK:             o.get("top_k").limit(0),
			Seed:             readSeed(o.get("seed").scalar()),
			RepeatPenalty:    o.either("repeat_penalty", "repetition_penalty").number(1.0/maxSetting, maxSetting),
			FrequencyPenalty: o.get("frequency_penalty").number(-maxSetting, maxSetting),
			PresencePenalty:  o.get("presence_penalty").number(-maxSetting, maxSetting),
			Biases:           readBiases(o.get("logit_bias")),
		},
	}
	if g.TopP != nil && *g.TopP == 0 {
		g.Temperature = new(0.0) // to OpenAI that keeps only the best token, and to the sampler it is off
	}
	o.refuse(lackedInGeneration)
	readRepeatWindow(o.get("repeat_last_n"), &g.Sampling)
	checkSamplers(o.get("samplers"))
	return g
}

// readRepeatWindow takes llama-server's repeat_last_n, where −1 is the whole text and 0 turns the penalty off.
func readRepeatWindow(f field, s *runner.Sampling) {
	const absent = -2
	switch last := f.integer(-1, math.MaxInt32, absent); last {
	case absent:
	case 0:
		s.RepeatPenalty = new(1.0)
	default:
		s.RepeatWindow = &last
	}
}

func readModel(o object) string {
	if f := o.get("model"); f.text() != "" {
		return f.shortText(maxModelBytes)
	}
	return ""
}

func readStop(f field) []string {
	one := func(f field) string {
		if f.text() == "" {
			return ""
		}
		return f.shortText(maxStopBytes)
	}
	var stops []string
	if f.isText() {
		stops = []string{one(f)}
	} else if f.is(f.IsArray() || f.isEmpty(), "a string or an array of strings") {
		stops = list(f, 0, maxStops, one)
	}
	// Forms send an empty string for a box that was left blank.
	return slices.DeleteFunc(stops, func(s string) bool { return s == "" })
}

// readSeed takes any 64 bits. As in llama-server, -1 asks for a random seed.
func readSeed(f field) *uint64 {
	const what = "a whole number of at most 64 bits"
	if !f.is(f.Type == gjson.Number, what) || f.Num == -1 {
		return nil
	}
	if seed, err := strconv.ParseUint(f.Raw, 10, 64); err == nil {
		return &seed
	}
	if !f.isWhole() || f.Num < math.MinInt64 || f.Num >= math.MaxInt64 {
		f.want(what)
	}
	return new(uint64(f.Int()))
}

// readBiases takes an object or, as llama-server does, an array of pairs.
func readBiases(f field) map[int32]float32 {
	if !f.given() || f.isEmpty() {
		return nil
	}
	biases := map[int32]float32{}
	add := func(token string, bias field) {
		id, err := strconv.ParseUint(token, 10, 31)
		if err != nil {
			f.fail("has the token %q, which must be given by its id", Excerpt(token))
		}
		if biases[int32(id)] = readBias(bias); len(biases) > nn.MaxBiases {
			f.fail("has more than %d tokens", nn.MaxBiases)
		}
	}
	if f.IsArray() {
		f.each(func(item field) {
			var pair [2]field
			size := 0
			item.each(func(f field) { pair[min(size, 1)], size = f, size+1 })
			if !item.IsArray() || size != len(pair) {
				item.want("a token's id and its bias")
				return
			}
			add(cmp.Or(pair[0].Str, pair[0].Raw), pair[1])
		})
		return biases
	}
	for _, m := range f.object().members {
		add(m.key, field{Result: m.value, doc: f.doc}.required())
	}
	return biases
}

// readBias cuts a bias to OpenAI's range, at whose ends a token is banned or forced. False bans.
func readBias(f field) float32 {
	if f.Type == gjson.False {
		return -maxSetting
	}
	f = f.scalar()
	f.is(f.Type == gjson.Number, "a number, or false to ban the token")
	return float32(min(max(f.Num, -maxSetting), maxSetting))
}
