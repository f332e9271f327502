package api

import (
	"cmp"
	"math"
	"net/http"
	"slices"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func (s *server) embed(w http.ResponseWriter, r *http.Request) error {
	request, err := read(s.room, w, r, openai.ParseEmbedding)
	if err != nil {
		return err
	}
	l, id, err := s.acquire(r.Context(), request.Model)
	if err != nil {
		return err
	}
	defer l.Release()
	m := l.Model
	if !m.Network.Embeds() {
		return openai.Invalid("model", "%s generates text and makes no embeddings: name an embedding model, which the server is given with another --model", id)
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
		values := shorten(vector, cmp.Or(request.Dimensions, len(vector)))
		response.Data = append(response.Data, openai.Embedding{Object: "embedding", Index: i, Vector: openai.Vector{Values: values, Base64: request.Base64}})
	}
	return writeJSON(w, http.StatusOK, response)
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

// shorten keeps a vector's first values, and its length of 1.
func shorten(vector []float32, dimensions int) []float32 {
	if dimensions == len(vector) {
		return vector
	}
	vector = vector[:dimensions]
	var squares float64
	for _, v := range vector {
		squares += float64(v) * float64(v)
	}
	if squares > 0 {
		for i, v := range vector {
			vector[i] = float32(float64(v) / math.Sqrt(squares))
		}
	}
	return vector
}
