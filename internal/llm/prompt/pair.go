package prompt

import "context"

// RenderPair returns what a reranker's template makes of a query and a document,
// which have roles of their own. The instruction may be empty.
func (t *Template) RenderPair(ctx context.Context, instruction, query, document string) (string, error) {
	messages := []Message{{Role: System, Content: instruction}, {Role: "query", Content: query}, {Role: "document", Content: document}}
	if instruction == "" {
		messages = messages[1:]
	}
	j := t.newJob(Request{Messages: messages})
	j.Verbatim = true
	out, err := j.render(ctx, false)
	return out.Text, err
}
