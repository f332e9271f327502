package openai

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// lacked is a field of OpenAI's, vLLM's or llama-server's that would change the
// answer, and so cannot be ignored as unknown fields are. Many clients send every
// field that they know, so the values that change nothing pass.
type lacked struct {
	name    string
	neutral string // a JSON array of those values
	advice  string
}

const (
	empty    = `["", [], {}]`
	off      = `[false, 0]`
	on       = `[true, 1]`
	noLimit  = `[-1]`
	leaveOut = "leave it out"

	useFilters   = "leave it out, and use top_k, top_p, min_p and temperature"
	usePenalties = "leave it out, and use repeat_penalty or frequency_penalty"
	useSchema    = "use a JSON schema in response_format, at /v1/chat/completions"
	useLogProbs  = "leave it out, and use logprobs for the answer's tokens"
	useEffort    = "leave it out, and use reasoning_effort or max_tokens"
	useRawPrompt = "write the whole prompt out, and send it to /v1/completions"
	onlyText     = "leave it out, since models here read and write only text"
	cutYourself  = "leave it out, and shorten the text before sending it"
)

var (
	lackedInGeneration = []lacked{
		{"grammar", empty, useSchema},
		{"guided_grammar", empty, useSchema},
		{"guided_regex", empty, useSchema},
		{"guided_choice", empty, useSchema},
		{"structural_tag", empty, useSchema},

		{"typical_p", `[1]`, useFilters},
		{"tfs_z", `[1]`, useFilters},
		{"top_a", off, useFilters},
		{"top_n_sigma", `[-1, 0]`, useFilters},
		{"min_keep", `[0, 1]`, useFilters},
		{"mirostat", off, useFilters},
		{"dynatemp_range", off, useFilters},
		{"xtc_probability", off, useFilters},
		{"adaptive_target", `[-1, -0.01]`, useFilters},
		{"dry_multiplier", off, usePenalties},
		{"repetition_detection", empty, usePenalties},
		{"use_beam_search", off, "leave it out, and ask for n choices with logprobs"},
		{"logits_processors", empty, leaveOut},
		{"bad_words", empty, "ban the words' tokens with logit_bias"},
		{"allowed_token_ids", empty, "give those tokens a logit_bias of 100"},

		{"skip_special_tokens", on, "leave it out, and read the special tokens from logprobs"},
		{"min_tokens", off, "leave it out, or set ignore_eos and max_tokens"},
		{"t_max_predict_ms", `[-1, 0]`, "use max_tokens"},
		{"n_indent", off, "use stop"},
		{"truncate_prompt_tokens", noLimit, cutYourself},

		{"n_probs", off, useLogProbs},
		{"prompt_logprobs", `[false]`, useLogProbs},
		{"logprob_token_ids", empty, useLogProbs},
		{"post_sampling_probs", off, useLogProbs},
		{"lora", empty, "leave it out, and start the server with --lora"},
	}
	lackedInChat = []lacked{
		{"functions", empty, "use tools"},
		{"function_call", `["none", "auto"]`, "use tool_choice"},
		{"audio", empty, onlyText},
		{"modalities", `[[], ["text"]]`, onlyText},
		{"web_search_options", `[]`, "offer a search of your own in tools"},
		{"moderation", empty, leaveOut},
		{"verbosity", `["medium"]`, "say in the system message how long an answer should be"},
		{"documents", empty, "put their text in a message"},

		{"continue_final_message", off, useRawPrompt},
		{"add_generation_prompt", on, useRawPrompt},
		{"add_special_tokens", off, useRawPrompt},
		{"chat_template", empty, useRawPrompt},
		{"echo", off, leaveOut},

		{"thinking_token_budget", noLimit, useEffort},
		{"thinking_budget_tokens", noLimit, useEffort},
		{"reasoning_budget_tokens", noLimit, useEffort},
		{"reasoning_format", `["auto", "deepseek"]`, "leave it out, and read reasoning_content"},
	}
	lackedInOutputs = []lacked{
		{"regex", empty, useSchema},
		{"choice", empty, useSchema},
		{"grammar", empty, useSchema},
		{"structural_tag", empty, useSchema},
	}
	lackedInReasoning = []lacked{
		{"max_tokens", noLimit, useEffort},
		{"budget_tokens", noLimit, useEffort},
	}
	lackedInMessage = []lacked{
		{"audio", empty, onlyText},
		{"images", empty, onlyText},
		{"prefix", off, useRawPrompt},
		{"partial", off, useRawPrompt},
	}
	lackedInText = []lacked{
		{"suffix", empty, "write the model's fill-in tokens in the prompt"},
		{"prompt_embeds", empty, "send text or token ids in prompt"},
	}
	lackedInEmbedding = []lacked{
		{"truncate_prompt_tokens", noLimit, cutYourself},
		{"normalize", on, alwaysNormalized},
		{"use_activation", on, alwaysNormalized},
		{"embd_normalize", `[2]`, alwaysNormalized},
		{"embed_dtype", `["float32"]`, "leave it out, and read 32-bit floats"},
		{"endianness", `["native", "little"]`, "leave it out, and read little-endian floats"},
	}
)

const alwaysNormalized = "leave it out, since vectors have length 1 unless the model's files say otherwise"

func (o object) refuse(fields []lacked) {
	for _, l := range fields {
		if f := o.get(l.name); f.given() && !f.scalar().isAmong(l.neutral) {
			f.unsupported(l.advice)
		}
	}
}

// isAmong reports whether the field equals an item of a JSON array.
func (f field) isAmong(array string) (found bool) {
	gjson.Parse(array).ForEach(func(_, value gjson.Result) bool {
		found = f.Type == value.Type && f.Num == value.Num && f.Str == value.Str && (f.Type != gjson.JSON || sameButForSpace(f.Raw, value.Raw))
		return !found
	})
	return found
}

// sameButForSpace compares JSON with compact JSON, and copies neither.
func sameButForSpace(text, compact string) bool {
	for word := range strings.FieldsSeq(text) {
		var ok bool
		if compact, ok = strings.CutPrefix(compact, word); !ok {
			return false
		}
	}
	return compact == ""
}

func checkBestOf(f field, choices int) {
	if f.integer(1, MaxChoices, 1) > choices {
		f.unsupported("ask for n choices with logprobs")
	}
}

// checkSamplers takes llama-server's order of samplers, as names or letters, where
// it has the engine's four in the engine's order. The rest are off, or refused.
func checkSamplers(f field) {
	const order, most = "kpmt", 64
	if !f.given() || f.isAmong(empty) {
		return
	}
	letters := f.Str
	if !f.isText() {
		letters = strings.Join(list(f, 0, most, func(f field) string { return samplerLetters[f.text()] }), "")
	}
	if len(letters) > most || string(slices.DeleteFunc([]byte(letters), func(c byte) bool { return strings.IndexByte(order, c) < 0 })) != order {
		f.unsupported("leave it out, since the order is always top_k, top_p, min_p and temperature")
	}
}

var samplerLetters = map[string]string{"top_k": "k", "top_p": "p", "min_p": "m", "temperature": "t"}
