package prompt

import (
	"encoding/json"
	"testing"

	"github.com/weft/weft/internal/llm/grammar"
	"github.com/weft/weft/internal/llm/user"
)

func TestAGrammarIsCompiledOnceForEachUser(t *testing.T) {
	template := newTemplate(t, "{{ messages[0].content }}")
	var grammars []*grammar.Grammar
	for _, name := range []string{"alice", "bob", "alice"} {
		p, err := template.Prepare(user.With(t.Context(), user.ID{Name: name}), Request{Messages: question, Schema: json.RawMessage(AnyObject)})
		if err != nil {
			t.Fatal(err)
		}
		grammars = append(grammars, p.grammar)
	}
	if grammars[0] == grammars[1] || grammars[0] != grammars[2] {
		t.Errorf("the grammars are %p, %p and %p", grammars[0], grammars[1], grammars[2])
	}
}
