package generate

import (
	"context"

	"github.com/weft/weft/internal/llm/tokenizer"
)

// Generate is going: use Engine.Generate.
func (s *Session) Generate(ctx context.Context, tok *tokenizer.Tokenizer, prompt []int32, opts Options) (Answer, error) {
	e := NewEngine(s.program, s.network, tok, EngineOptions{})
	defer e.Close()
	s.fed = nil
	return e.Generate(ctx, prompt, opts)
}
