package api

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// embedded is a vector for each of a request's inputs.
type embedded struct {
	model   string // its id
	vectors [][]float32
	usage   request.Usage
}

func (s *server) embed(ctx context.Context, req request.Embedding) (out embedded, err error) {
	start := time.Now()
	l, id, err := s.acquireNamed(ctx, req.Model, embedding)
	if err != nil {
		return out, err
	}
	defer l.Release()
	out.model, out.usage.Load = id, time.Since(start)
	m := l.Model
	prompt, err := promptOf(req, m.Model.Embedder)
	if err != nil {
		return out, err
	}
	if req.Dimensions > m.Network.Dimensions {
		return out, request.Invalid("dimensions", "is %d, and the model has %d", req.Dimensions, m.Network.Dimensions)
	}
	texts, frame := make([][]int32, len(req.Inputs)), frameOf(m.Tokenizer)
	for i, in := range req.Inputs {
		if in.Tokens != nil && !req.NoSpecial && !frame.holds(in.Tokens) {
			return out, foreignIDs(in, id)
		}
		in.Text = m.Fold(prompt + in.Text)
		if req.Truncate > 0 {
			in.Tokens = frame.cut(m.Tokenizer, in.Text, min(req.Truncate, m.Network.Limits.Context))
		}
		if texts[i], err = tokensOf(in, m.Tokenizer, m.Network, tokenizer.Options{AddSpecial: !req.NoSpecial, ParseSpecial: req.NoSpecial}); err != nil {
			return out, err
		}
		out.usage.Prompt += len(texts[i])
	}
	if len(texts) == 0 {
		return out, nil
	}
	if out.vectors, err = m.Embed(ctx, texts); err != nil {
		if ctx.Err() == nil {
			l.Suspect()
		}
		return out, err
	}
	for i, vector := range out.vectors {
		out.vectors[i] = m.Shorten(vector, req.Dimensions, req.Normalize)
	}
	return out, nil
}

// promptOf is what goes before each text: the model's prompt of that name, or else its default one.
func promptOf(req request.Embedding, e modelfile.Embedder) (string, error) {
	switch prompt, known := e.Prompts[req.PromptName]; {
	case req.PromptName == "" && req.NoSpecial:
		return "", nil
	case req.PromptName == "":
		return e.Prompt, nil
	case !known:
		return "", request.Invalid("prompt_name", "is %q, and the model's prompts are %q: name one of those, or leave it out and write the prompt before each text",
			request.Excerpt(req.PromptName), slices.Sorted(maps.Keys(e.Prompts)))
	case prompt != "" && e.PoolsNoPrompt:
		return "", request.Invalid("prompt_name", "is not supported for a model that sets include_prompt to false: leave it out")
	case slices.ContainsFunc(req.Inputs, func(in request.Input) bool { return in.Tokens != nil }):
		return "", request.Invalid("prompt_name", "cannot go before token ids: send text")
	default:
		return prompt, nil
	}
}

// frame is the special tokens that a model puts before and after a text.
type frame struct{ before, after []int32 }

func frameOf(tok *tokenizer.Tokenizer) frame {
	const sample = "a"
	plain, whole := tok.Encode(sample, tokenizer.Options{}), tok.Encode(sample, tokenizer.Options{AddSpecial: true})
	for start := 0; start+len(plain) <= len(whole); start++ {
		if end := start + len(plain); slices.Equal(whole[start:end], plain) {
			return frame{whole[:start], whole[end:]}
		}
	}
	return frame{}
}

// holds reports whether ids are framed as the model's own are. Nothing else tells
// them from the ids of OpenAI's vocabulary, which clients such as LangChain send.
func (f frame) holds(ids []int32) bool {
	size := len(f.before) + len(f.after)
	return size > 0 && len(ids) >= size && slices.Equal(ids[:len(f.before)], f.before) && slices.Equal(ids[len(ids)-len(f.after):], f.after)
}

// cut frames as much of a text's start as leaves the whole within limit, and at least a token of it.
func (f frame) cut(tok *tokenizer.Tokenizer, text string, limit int) []int32 {
	tokens := tok.Encode(text[:min(len(text), limit*maxBytesPerToken)], tokenizer.Options{})
	return slices.Concat(f.before, tokens[:min(len(tokens), max(limit-len(f.before)-len(f.after), 1))], f.after)
}

func foreignIDs(in request.Input, model string) error {
	return request.Invalid(in.Param(), "is token ids without the special tokens of %s, so they may be of another vocabulary, such as OpenAI's: "+
		"send text, which LangChain does with check_embedding_ctx_length=False. If they are this model's ids, set add_special_tokens to false", model)
}
