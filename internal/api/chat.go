package api

import (
	"errors"
	"net/http"
	"strings"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func (s *server) chat(w http.ResponseWriter, r *http.Request) error {
	request, release, err := s.readChat(w, r)
	if err != nil {
		return err
	}
	defer release()
	o, err := s.order(r.Context(), request.Generation)
	if err != nil {
		return err
	}
	defer o.lease.Release()
	m := o.lease.Model
	if m.Template == nil {
		return openai.Invalid("model", "%s cannot chat: %v: use /v1/completions", o.id, m.NoTemplate)
	}
	request.Chat.Context = m.Network.Limits.Context
	prepared, err := m.Prepare(r.Context(), request.Chat)
	if errors.Is(err, prompt.ErrTooLong) {
		return openai.Invalid("messages", "%v", err).WithCode(contextCode)
	}
	if err == nil {
		err = checkTokens("messages", prepared.Tokens, m.Network)
	}
	if err != nil {
		return err
	}
	writer := chatWriter{tokenizer: m.Tokenizer, logProbs: request.LogProbs}
	d := dialect[openai.ChatChoice]{
		idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk", chunk: writer.chunk, whole: writer.whole,
	}
	o.prompts = []runner.Prompt{prepared}
	for i := range request.Choices {
		d.opening = append(d.opening, openai.ChatChoice{Index: i, Delta: &openai.Delta{Role: "assistant", Content: new("")}})
	}
	return respond(r.Context(), s, w, o, d)
}

// readChat lets images make a body larger than others may be. Their files last as long
// as the request, queued or not, so they take room until release.
func (s *server) readChat(w http.ResponseWriter, r *http.Request) (request openai.ChatRequest, release func(), err error) {
	var held int64
	request, err = readUpTo(maxBodyWithImagesBytes, s.room, w, r, func(body []byte) (openai.ChatRequest, error) {
		if held = int64(openai.DataURLBytes(body)); int64(len(body))-held > maxBodyBytes {
			return request, tooLarge(maxBodyBytes)
		}
		return openai.ParseChat(body)
	})
	if err != nil {
		return request, nil, err
	}
	if !s.imageRoom.TryAcquire(held) {
		return request, nil, openai.NewError(http.StatusTooManyRequests, "queue_full", "too many large images are waiting: try again shortly")
	}
	return request, func() { s.imageRoom.Release(held) }, nil
}

type chatWriter struct {
	tokenizer *tokenizer.Tokenizer
	logProbs  bool
}

func (c chatWriter) chunk(e runner.Event) openai.ChatChoice {
	return openai.ChatChoice{Index: e.Answer, Delta: new(merge(e.Deltas)), LogProbs: c.logProbsOf(e), FinishReason: finishReasons[e.Finish]}
}

func (c chatWriter) whole(e runner.Event) openai.ChatChoice {
	all := merge(e.Deltas)
	for i := range all.ToolCalls {
		all.ToolCalls[i].Index = nil
	}
	if all.Content == nil && len(all.ToolCalls) == 0 {
		all.Content = new("")
	}
	message := &openai.Reply{Role: "assistant", Content: all.Content, Reasoning: all.Reasoning, ToolCalls: all.ToolCalls}
	return openai.ChatChoice{Index: e.Answer, Message: message, LogProbs: c.logProbsOf(e), FinishReason: finishReasons[e.Finish]}
}

func merge(deltas []reply.Delta) (merged openai.Delta) {
	var content, reasoning strings.Builder
	for _, d := range deltas {
		switch d.Kind {
		case reply.Answer:
			content.WriteString(d.Text)
		case reply.Reasoning:
			reasoning.WriteString(d.Text)
		case reply.Call:
			merged.ToolCalls = append(merged.ToolCalls, openai.ToolCall{Index: &d.Index, ID: d.ID, Type: "function", Function: openai.Function{Name: d.Text}})
		case reply.Arguments:
			if n := len(merged.ToolCalls); n == 0 || *merged.ToolCalls[n-1].Index != d.Index {
				merged.ToolCalls = append(merged.ToolCalls, openai.ToolCall{Index: &d.Index})
			}
			merged.ToolCalls[len(merged.ToolCalls)-1].Function.Arguments += d.Text
		}
	}
	if merged.Reasoning = reasoning.String(); content.Len() > 0 {
		merged.Content = new(content.String())
	}
	return merged
}

func (c chatWriter) logProbsOf(e runner.Event) *openai.ChatLogProbs {
	if !c.logProbs {
		return nil
	}
	all := &openai.ChatLogProbs{Content: make([]openai.TokenLogProb, len(e.Tokens))}
	for i, token := range e.Tokens {
		entry := openai.TokenLogProb{LogProb: c.logProb(token.ID, token.LogProb), Top: make([]openai.LogProb, len(token.Top))}
		for rank, other := range token.Top {
			entry.Top[rank] = c.logProb(other.ID, other.LogProb)
		}
		all.Content[i] = entry
	}
	return all
}

func (c chatWriter) logProb(id int32, logProb float32) openai.LogProb {
	text := tokenText(c.tokenizer, id)
	bytes := make([]int, len(text))
	for i := range len(text) {
		bytes[i] = int(text[i])
	}
	return openai.LogProb{Token: text, LogProb: writable(logProb), Bytes: bytes}
}
