package api

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func (s *server) embed(w http.ResponseWriter, r *http.Request) error {
	request, err := read(s.room, w, r, openai.ParseEmbedding)
	if err != nil {
		return err
	}
	l, id, err := s.acquireKind(r.Context(), request.Model, embedding)
	if err != nil {
		return err
	}
	defer l.Release()
	m := l.Model
	prompt, err := promptOf(request, m.Model.Embedder)
	if err != nil {
		return err
	}
	if request.Dimensions > m.Network.Dimensions {
		return openai.Invalid("dimensions", "is %d, and the model has %d", request.Dimensions, m.Network.Dimensions)
	}
	response := openai.Embeddings{Object: "list", Model: id}
	texts, frame := make([][]int32, len(request.Inputs)), frameOf(m.Tokenizer)
	for i, in := range request.Inputs {
		if in.Tokens != nil && !request.NoSpecial && !frame.holds(in.Tokens) {
			return foreignIDs(in, id)
		}
		in.Text = m.Fold(prompt + in.Text)
		if texts[i], err = tokensOf(in, m.Tokenizer, m.Network, tokenizer.Options{AddSpecial: !request.NoSpecial, ParseSpecial: request.NoSpecial}); err != nil {
			return err
		}
		response.Usage.PromptTokens += len(texts[i])
	}
	response.Usage.TotalTokens = response.Usage.PromptTokens
	vectors, err := m.Embed(r.Context(), texts)
	if err != nil {
		if r.Context().Err() == nil {
			l.Suspect()
		}
		return err
	}
	l.Release()
	for i, vector := range vectors {
		values := vector[:min(cmp.Or(request.Dimensions, m.Model.Embedder.Dimensions, len(vector)), len(vector))]
		if keeps := m.Model.Embedder.KeepsLength; keeps && request.Normalize || !keeps && len(values) < len(vector) {
			normalize(values)
		}
		response.Data = append(response.Data, openai.Embedding{Object: "embedding", Index: i, Vector: openai.Vector{Values: values, Base64: request.Base64}})
	}
	return writeJSON(w, http.StatusOK, response)
}

// promptOf is what goes before each text: the model's prompt of that name, or else its default one.
func promptOf(request openai.EmbeddingRequest, e modelfile.Embedder) (string, error) {
	switch prompt, known := e.Prompts[request.PromptName]; {
	case request.PromptName == "" && request.NoSpecial:
		return "", nil
	case request.PromptName == "":
		return e.Prompt, nil
	case !known:
		return "", openai.Invalid("prompt_name", "is %q, and the model's prompts are %q: name one of those, or leave it out and write the prompt before each text",
			openai.Excerpt(request.PromptName), slices.Sorted(maps.Keys(e.Prompts)))
	case prompt != "" && e.PoolsNoPrompt:
		return "", openai.Invalid("prompt_name", "is not supported for a model that sets include_prompt to false: leave it out")
	case slices.ContainsFunc(request.Inputs, func(in openai.Input) bool { return in.Tokens != nil }):
		return "", openai.Invalid("prompt_name", "cannot go before token ids: send text")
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

func foreignIDs(in openai.Input, model string) error {
	return openai.Invalid(in.Param(), "is token ids without the special tokens of %s, so they may be of another vocabulary, such as OpenAI's: "+
		"send text, which LangChain does with check_embedding_ctx_length=False. If they are this model's ids, set add_special_tokens to false", model)
}

// normalize scales a vector to length 1.
func normalize(vector []float32) {
	var squares float64
	for _, v := range vector {
		squares += float64(v) * float64(v)
	}
	if squares > 0 {
		for i, v := range vector {
			vector[i] = float32(float64(v) / math.Sqrt(squares))
		}
	}
}
