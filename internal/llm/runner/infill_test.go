package runner

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// filler has a token for each printable character of ASCII, and the given control tokens.
func filler(t *testing.T, context int, controls string) *Runner {
	v := tokenizer.Vocab{Model: "gpt2", Pre: "gpt-2", Tokens: strings.Fields("<s> " + controls), EOS: tokenizer.None, AddBOS: true}
	for range v.Tokens {
		v.Kinds = append(v.Kinds, tokenizer.Control)
	}
	v.Tokens = append(v.Tokens, "Ċ", "Ġ", "~~")
	for c := '!'; c <= '~'; c++ {
		v.Tokens = append(v.Tokens, string(c))
	}
	for len(v.Kinds) < len(v.Tokens) {
		v.Kinds = append(v.Kinds, tokenizer.Normal)
	}
	v.Merges = []string{"~ ~"}
	tok, err := tokenizer.New(v)
	check(t, err)
	return &Runner{Tokenizer: tok, Network: &nn.Network{Limits: nn.Limits{Context: context}}}
}

func TestAnInfillsPrompt(t *testing.T) {
	const plain, project = "<PRE> <SUF> <MID>", "<PRE> <SUF> <MID> <REPO> <file_sep>"
	// This context leaves 18 tokens for snippets.
	const roomy, tight = 4096, 1 + 3 + answerTokens + cursorTokens + 18
	editor := &Editor{Typed: "c", Snippets: []Snippet{{"f", "12345678"}, {"g", "123456789"}}}
	for _, c := range []struct {
		controls string
		context  int
		in       Infill
		want     string
		cut      bool
	}{
		{project, roomy, Infill{"a", "b", nil}, "<s><PRE>a<SUF>b<MID>", false},
		{"[PREFIX] [SUFFIX] [MIDDLE]", roomy, Infill{"a", "b", nil}, "<s>[SUFFIX]b[PREFIX]a", false},
		{project, roomy, Infill{"a", "b", editor}, "<s><REPO>myproject\n<file_sep>f\n12345678<file_sep>g\n123456789<file_sep>filename\n<PRE>ac<SUF>b<MID>", false},
		{plain, roomy, Infill{"a", "b", &Editor{Snippets: editor.Snippets[:1]}}, "<s>\n\n--- snippet ---\n\n12345678<PRE>a<SUF>b<MID>", false},
		{project, tight, Infill{"a", "b", editor}, "<s><file_sep>g\n56789<file_sep>filename\n<PRE>ac<SUF>b<MID>", true},
		{plain, 16, Infill{"123456789", "123456789", &Editor{Typed: "c"}}, "<s><PRE>56789c<SUF>12<MID>", true},
	} {
		r := filler(t, c.context, c.controls)
		p, cut, err := r.Infill(c.in)
		check(t, err)
		got, decoder := "", r.Tokenizer.NewVerbatim()
		for _, id := range p.Tokens {
			got += decoder.Push(id)
		}
		if got != c.want || cut != c.cut {
			t.Errorf("got %q, cut: %t, want %q", got, cut, c.want)
		}
	}
}

func TestAnAnswerThatIsLateEndsWithItsLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, got := lineLimiter{LineLimits: LineLimits{Time: time.Second}}, ""
		for _, text := range []string{"a\n", "b\n", "c", "d\ne", "f"} {
			got += l.filter([]reply.Delta{{Text: text}})[0].Text
			time.Sleep(600 * time.Millisecond)
		}
		if got != "a\nb\ncd\n" || !l.reached {
			t.Errorf("got %q", got)
		}
	})
}
