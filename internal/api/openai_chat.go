package api

import (
	"net/http"
	"strings"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
)

func (s *server) completeChat(w http.ResponseWriter, r *http.Request) error {
	req, release, err := readWithImages(s, w, r, openai.ParseChat)
	if err != nil {
		return err
	}
	defer release()
	return s.chat(w, r, req, func(j *job) writer {
		c := &completionWriter[openai.ChatChoice]{job: j, chunk: chatChoices{j}.chunk, choice: chatChoices{j}.whole}
		for i := range j.Choices {
			c.opening = append(c.opening, openai.ChatChoice{Index: i, Delta: &openai.Delta{Role: "assistant", Content: new("")}})
		}
		return c.named("chatcmpl-", "chat.completion", "chat.completion.chunk")
	})
}

type chatChoices struct{ *job }

func (c chatChoices) chunk(e runner.Event) openai.ChatChoice {
	return openai.ChatChoice{Index: e.Answer, Delta: new(merge(e.Deltas)), LogProbs: c.logProbsOf(e), FinishReason: finishReasons[e.Finish]}
}

func (c chatChoices) whole(e runner.Event) openai.ChatChoice {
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

func (c chatChoices) logProbsOf(e runner.Event) *openai.ChatLogProbs {
	if !c.LogProbs {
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

func (c chatChoices) logProb(id int32, logProb float32) openai.LogProb {
	text := tokenText(c.tokenizer, id)
	bytes := make([]int, len(text))
	for i := range len(text) {
		bytes[i] = int(text[i])
	}
	return openai.LogProb{Token: text, LogProb: writable(logProb), Bytes: bytes}
}
