package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/api/llamaserver"
	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/tokenizer"
	"github.com/weft/weft/internal/net/protocol"
)

func init() {
	register(dialect{
		writeError: func(w http.ResponseWriter, e *request.Error) error {
			return writeJSON(w, e.Status, llamaserver.ErrorOf(e))
		},
		routes: []route{
			{http.MethodPost, "/apply-template", (*server).applyTemplate},
			{http.MethodPost, "/tokenize", (*server).tokenize},
			{http.MethodPost, "/detokenize", (*server).detokenize},
			{http.MethodPost, "/infill", (*server).infill},
			{http.MethodGet, "/props", (*server).props},
		},
	})
}

// llamaHealth needs no key, as /healthz does not.
func (s *server) llamaHealth(w http.ResponseWriter, _ *http.Request) {
	s.pool.Status() // takes the pool's lock, so a server that is stuck does not pass
	_ = writeJSON(w, http.StatusOK, llamaserver.Health{Status: "ok"})
}

// textNamed is textOf for a request's name, of a model of any kind.
func (s *server) textNamed(ctx context.Context, name string) (*runner.Runner, int, error) {
	at, err := s.find(ctx, name, generation)
	if err != nil {
		return nil, 0, err
	}
	m, err := s.textOf(ctx, at)
	return m, at, err
}

func (s *server) applyTemplate(w http.ResponseWriter, r *http.Request) error {
	req, release, err := readWithImages(s, w, r, openai.ParseChat)
	if err != nil {
		return err
	}
	defer release()
	p, m, err := s.preview(r.Context(), req)
	if err != nil {
		return err
	}
	// The text is for a route that adds the first token itself.
	text, tok := p.Chat.Text, m.Tokenizer
	if slices.Contains(frameOf(tok).before, tok.BOS()) {
		text = strings.TrimPrefix(text, tok.Token(tok.BOS()))
	}
	return writeJSON(w, http.StatusOK, llamaserver.Rendering{Prompt: text})
}

// tokenize and detokenize send their answers in parts, which can be many times their requests.
func (s *server) tokenize(w http.ResponseWriter, r *http.Request) error {
	req, err := read(s.room, w, r, llamaserver.ParseTokenize)
	if err != nil {
		return err
	}
	m, _, err := s.textNamed(r.Context(), req.Model)
	if err != nil {
		return err
	}
	for _, part := range req.Parts {
		if err := checkKnown("content", m.Tokenizer, part.Token); err != nil {
			return err
		}
	}
	out, separator, written := &stream{w: w, contentType: "application/json"}, "", map[int32]string{}
	add := func(id int32) {
		if _, known := written[id]; !known && req.WithPieces {
			text, _ := json.Marshal(llamaserver.PieceOf(id, tokenText(m.Tokenizer, id))) // it is valid JSON
			written[id] = string(text)
		} else if !known {
			written[id] = strconv.Itoa(int(id))
		}
		out.addText(separator)
		out.addText(written[id])
		separator = ","
		out.flushIfFull()
	}
	out.addText(`{"tokens":[`)
	for i, part := range req.Parts {
		if part.IsToken {
			add(part.Token)
			continue
		}
		for _, id := range m.Tokenizer.Encode(part.Text, tokenizer.Options{AddSpecial: req.AddSpecial && i == 0, ParseSpecial: req.ParseSpecial}) {
			add(id)
		}
	}
	out.addText("]}\n")
	_ = out.flush() // a client that has left needs no telling
	return nil
}

func (s *server) detokenize(w http.ResponseWriter, r *http.Request) error {
	req, err := read(s.room, w, r, llamaserver.ParseDetokenize)
	if err != nil {
		return err
	}
	m, _, err := s.textNamed(r.Context(), req.Model)
	if err != nil {
		return err
	}
	if err := checkKnown("tokens", m.Tokenizer, req.Tokens...); err != nil {
		return err
	}
	out, decoder := &stream{w: w, contentType: "application/json"}, m.Tokenizer.NewVerbatim()
	var quoted []byte
	add := func(text string) {
		quoted = gjson.AppendJSONString(quoted[:0], text)
		out.pending.Write(quoted[1 : len(quoted)-1])
		out.flushIfFull()
	}
	out.addText(`{"content":"`)
	for _, id := range req.Tokens {
		add(decoder.Push(id))
	}
	add(decoder.Flush())
	out.addText("\"}\n")
	_ = out.flush() // a client that has left needs no telling
	return nil
}

func (s *stream) flushIfFull() {
	if s.pending.Len() >= writeBytes {
		_ = s.flush() // the stream keeps it
	}
}

func checkKnown(param string, tok *tokenizer.Tokenizer, ids ...int32) error {
	if at := slices.IndexFunc(ids, func(id int32) bool { return int(id) >= tok.Len() }); at >= 0 {
		return request.Invalid(param, "has the token %d, and the model's go up to %d", ids[at], tok.Len()-1)
	}
	return nil
}

func (s *server) props(w http.ResponseWriter, r *http.Request) error {
	m, at, err := s.textNamed(r.Context(), r.URL.Query().Get("model"))
	if err != nil {
		return err
	}
	f, tok, id, d := s.factsFrom(m), m.Tokenizer, s.model(at).ID, sample.Defaults(m.Model.Sampling)
	p := llamaserver.Props{
		// Clients show the path as the model's name, and the real one is not theirs to know.
		TotalSlots: s.Loading.Limits.Sequences, ModelAlias: id, ModelPath: id, ChatTemplate: tok.ChatTemplate(), ToolTemplate: tok.ToolTemplate(),
		BOS: tok.Token(tok.BOS()), EOS: tok.Token(tok.EOS()), BuildInfo: "weft " + protocol.Release(), IsSleeping: m.Program() == nil,
	}
	p.Defaults.Context, p.Modalities.Vision = f.context, f.readsImages
	p.Defaults.Params = llamaserver.Params{
		Temperature: d.Temperature, TopK: d.TopK, TopP: d.TopP, MinP: d.MinP,
		RepeatPenalty: cmp.Or(d.RepeatPenalty, 1), PresencePenalty: d.PresencePenalty, FrequencyPenalty: d.FrequencyPenalty,
	}
	chats := m.Template != nil // weft makes up for what a template lacks
	p.TemplateCaps.Tools, p.TemplateCaps.ToolCalls, p.TemplateCaps.System = chats, chats, chats
	return writeJSON(w, http.StatusOK, p)
}
