package api

import (
	"cmp"
	"math"
	"net/http"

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
	if m.Engine != nil {
		return openai.Invalid("model", "%s generates text and makes no embeddings: name an embedding model", id)
	}
	if request.Dimensions > m.Network.Dimensions {
		return openai.Invalid("dimensions", "is %d, and the model has %d", request.Dimensions, m.Network.Dimensions)
	}
	response := openai.Embeddings{Object: "list", Model: id}
	texts := make([][]int32, len(request.Inputs))
	for i, in := range request.Inputs {
		if texts[i], err = tokensOf(in, m.Tokenizer, m.Network, tokenizer.Options{AddSpecial: true}); err != nil {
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
