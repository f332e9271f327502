package openai

import (
	"github.com/weft/weft/internal/api/request"
)

const (
	empty, off, on, noLimit = request.Empty, request.Off, request.On, request.NoLimit

	leaveOut = "leave it out"

	useSchema    = "use a JSON schema in response_format, at /v1/chat/completions"
	useLogProbs  = "leave it out, and use logprobs for the answer's tokens"
	useRawPrompt = "write the whole prompt out, and send it to /v1/completions"
	onlyText     = "leave it out, since models here neither hear nor speak"
	cutYourself  = "leave it out, and shorten the text before sending it"
)

var (
	lackedInGeneration = []request.Lacked{
		{Name: "grammar", Neutral: empty, Advice: useSchema},
		{Name: "guided_grammar", Neutral: empty, Advice: useSchema},
		{Name: "guided_regex", Neutral: empty, Advice: useSchema},
		{Name: "guided_choice", Neutral: empty, Advice: useSchema},
		{Name: "structural_tag", Neutral: empty, Advice: useSchema},

		{Name: "use_beam_search", Neutral: off, Advice: "leave it out, and ask for n choices with logprobs"},
		{Name: "logits_processors", Neutral: empty, Advice: leaveOut},
		{Name: "bad_words", Neutral: empty, Advice: "ban the words' tokens with logit_bias"},
		{Name: "allowed_token_ids", Neutral: empty, Advice: "give those tokens a logit_bias of 100"},

		{Name: "skip_special_tokens", Neutral: on, Advice: "leave it out, and read the special tokens from logprobs"},
		{Name: "min_tokens", Neutral: off, Advice: "leave it out, or set ignore_eos and max_tokens"},
		{Name: "t_max_predict_ms", Neutral: `[-1, 0]`, Advice: "use max_tokens"},
		{Name: "n_indent", Neutral: off, Advice: "use stop"},
		{Name: "truncate_prompt_tokens", Neutral: noLimit, Advice: cutYourself},

		{Name: "n_probs", Neutral: off, Advice: useLogProbs},
		{Name: "prompt_logprobs", Neutral: `[false]`, Advice: useLogProbs},
		{Name: "logprob_token_ids", Neutral: empty, Advice: useLogProbs},
		{Name: "post_sampling_probs", Neutral: off, Advice: useLogProbs},
		{Name: "lora", Neutral: empty, Advice: "leave it out, and start the server with --lora"},
	}
	lackedInChat = []request.Lacked{
		{Name: "functions", Neutral: empty, Advice: "use tools"},
		{Name: "function_call", Neutral: `["none", "auto"]`, Advice: "use tool_choice"},
		{Name: "audio", Neutral: empty, Advice: onlyText},
		{Name: "modalities", Neutral: `[[], ["text"]]`, Advice: onlyText},
		{Name: "web_search_options", Neutral: `[]`, Advice: "offer a search of your own in tools"},
		{Name: "moderation", Neutral: empty, Advice: leaveOut},
		{Name: "verbosity", Neutral: `["medium"]`, Advice: "say in the system message how long an answer should be"},
		{Name: "documents", Neutral: empty, Advice: "put their text in a message"},

		{Name: "add_special_tokens", Neutral: off, Advice: useRawPrompt},
		{Name: "chat_template", Neutral: empty, Advice: useRawPrompt},
		{Name: "echo", Neutral: off, Advice: leaveOut},

		{Name: "reasoning_format", Neutral: `["auto", "deepseek"]`, Advice: "leave it out, and read reasoning_content"},
	}
	lackedInOutputs = []request.Lacked{
		{Name: "regex", Neutral: empty, Advice: useSchema},
		{Name: "choice", Neutral: empty, Advice: useSchema},
		{Name: "grammar", Neutral: empty, Advice: useSchema},
		{Name: "structural_tag", Neutral: empty, Advice: useSchema},
	}
	lackedInMessage = []request.Lacked{
		{Name: "audio", Neutral: empty, Advice: onlyText},
		{Name: "images", Neutral: empty, Advice: "send each as an image_url part of content"},
		{Name: "prefix", Neutral: off, Advice: "leave it out, and set continue_final_message"},
		{Name: "partial", Neutral: off, Advice: "leave it out, and set continue_final_message"},
	}
	lackedInText = []request.Lacked{
		{Name: "prompt_embeds", Neutral: empty, Advice: "send text or token ids in prompt"},
	}
	lackedInEmbedding = []request.Lacked{
		{Name: "truncate_prompt_tokens", Neutral: noLimit, Advice: cutYourself},
		{Name: "normalize", Neutral: on, Advice: alwaysNormalized},
		{Name: "use_activation", Neutral: on, Advice: alwaysNormalized},
		{Name: "embd_normalize", Neutral: `[2]`, Advice: alwaysNormalized},
		{Name: "embed_dtype", Neutral: `["float32"]`, Advice: "leave it out, and read 32-bit floats"},
		{Name: "endianness", Neutral: `["native", "little"]`, Advice: "leave it out, and read little-endian floats"},
	}
)

const alwaysNormalized = "leave it out, since vectors have length 1 unless the model's files say otherwise"

func checkBestOf(f request.Field, choices int) {
	if f.Integer(1, request.MaxChoices, 1) > choices {
		f.Unsupported("ask for n choices with logprobs")
	}
}
