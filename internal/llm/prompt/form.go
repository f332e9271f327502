package prompt

import (
	"crypto/sha256"
	"encoding/gob"
	"slices"
	"sync"

	"github.com/weft/weft/internal/llm/grammar"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/user"
)

const (
	maxCalls           = 64 // in one reply
	cachedGrammars     = 8
	maxToolSchemaBytes = 1 << 20
)

// form is what a reply may be. Its fields are exported for hashing.
type form struct {
	Format    reply.Format
	Start     reply.Place
	Continued bool
	MayThink  bool
	Schema    []byte
	Tools     []callable
	MustCall  bool
	MostCalls int
	User      user.ID // so that a quick answer does not tell of another user's schema
}

type callable struct {
	Name       string
	Parameters []byte
	Strict     bool
	Index      int // in the request
}

func newForm(r Request, format reply.Format) form {
	f := form{Format: format, MostCalls: maxCalls}
	if isSet(r.Schema) {
		f.Schema = r.Schema
	}
	for i, tool := range r.Tools {
		if name := r.ToolChoice.Name; name == "" || name == tool.Name {
			f.Tools = append(f.Tools, callable{tool.Name, tool.Parameters, tool.Strict, i})
		}
	}
	f.MustCall = r.ToolChoice.Mode == ToolsRequired || r.ToolChoice.Name != ""
	if r.SingleCall || r.ToolChoice.Name != "" {
		f.MostCalls = 1
	}
	return f
}

func (f form) isFree() bool { return len(f.Tools) == 0 && f.Schema == nil }

// compiledForm reads a reply, holds it to a form while it is written, and checks what a grammar cannot hold.
type compiledForm struct {
	layout  *reply.Layout
	grammar *grammar.Grammar // nil if the form is free
	schemas reply.Schemas
}

func (f form) compile(vocabulary func(*reply.Layout) *grammar.Vocabulary) (compiledForm, error) {
	opts := reply.Options{
		Format: f.Format, Tools: map[string]*grammar.Schema{}, MustCall: f.MustCall, MostCalls: f.MostCalls,
		Start: f.Start, Continued: f.Continued, MayThink: f.MayThink,
	}
	if f.isFree() {
		return compiledForm{layout: reply.NewLayout(opts)}, nil
	}
	compiler, notation := grammar.NewCompiler(), f.Format.Calls.Notation()
	schemas, size := reply.Schemas{Arguments: map[string]reply.Schema{}}, 0
	for _, tool := range f.Tools {
		if size += len(tool.Parameters); size > maxToolSchemaBytes {
			return compiledForm{}, badRequest("tools", "the tools' schemas have more than %d bytes in all: offer fewer tools", maxToolSchemaBytes)
		}
		arguments, err := tool.compile(compiler, notation)
		if err != nil {
			return compiledForm{}, err
		}
		opts.Tools[tool.Name], schemas.Arguments[tool.Name] = arguments, arguments
	}
	if f.Schema != nil {
		answer, err := compiler.Compile(f.Schema, grammar.SchemaOptions{})
		if err != nil {
			return compiledForm{}, &RequestError{"response_format", err}
		}
		if !f.MustCall {
			opts.Answer, schemas.Answer = answer, answer
		}
	}
	layout := reply.NewLayout(opts)
	return compiledForm{layout, grammar.New(vocabulary(layout), layout.Expr()), schemas}, nil
}

func (c callable) compile(compiler *grammar.Compiler, notation *grammar.Notation) (*grammar.Schema, error) {
	parameters := c.Parameters
	if !isSet(parameters) {
		parameters = []byte(`{"properties": {}}`)
	}
	schema, err := compiler.Compile(parameters, grammar.SchemaOptions{Arguments: true, Lenient: !c.Strict, Notation: notation})
	if err != nil {
		return nil, badRequest(parametersField(c.Index), "the parameters of %s: %w", c.Name, err)
	}
	return schema, nil
}

// grammarCache keeps the latest grammars, since clients send the same tools in every turn.
type grammarCache struct {
	mu     sync.Mutex
	recent []cachedGrammar // the latest first
}

type cachedGrammar struct {
	key   [sha256.Size]byte
	build func() (compiledForm, error)
}

func (c *grammarCache) get(f form, vocabulary func(*reply.Layout) *grammar.Vocabulary) (compiledForm, error) {
	if f.isFree() {
		return f.compile(vocabulary)
	}
	hash := sha256.New()
	if err := gob.NewEncoder(hash).Encode(f); err != nil {
		return compiledForm{}, err
	}
	entry := cachedGrammar{[sha256.Size]byte(hash.Sum(nil)), sync.OnceValues(func() (compiledForm, error) { return f.compile(vocabulary) })}
	c.mu.Lock()
	if i := slices.IndexFunc(c.recent, func(e cachedGrammar) bool { return e.key == entry.key }); i >= 0 {
		entry = c.recent[i]
		c.recent = slices.Delete(c.recent, i, i+1)
	}
	c.recent = slices.Insert(c.recent[:min(len(c.recent), cachedGrammars-1)], 0, entry)
	c.mu.Unlock()
	return entry.build()
}
