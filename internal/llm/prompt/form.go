package prompt

import (
	"crypto/sha256"
	"encoding/gob"
	"maps"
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
	Syntax    reply.Syntax
	Thinking  thinking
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

func (f form) parsing() reply.Options {
	opts := reply.Options{Thinking: f.Thinking == isThinking, CallsFirst: f.Schema != nil, Constrained: true}
	for _, tool := range f.Tools {
		opts.Syntax, opts.Tools = f.Syntax, append(opts.Tools, tool.Name)
	}
	return opts
}

// compiledForm holds a reply to a form while it is written, and checks what a grammar cannot hold.
type compiledForm struct {
	grammar *grammar.Grammar
	schemas reply.Schemas
}

func (f form) compile(vocabulary func() *grammar.Vocabulary) (compiledForm, error) {
	compiler := grammar.NewCompiler()
	schemas, calls := reply.Schemas{Arguments: map[string]reply.Schema{}}, map[string]*grammar.Expr{}
	size := 0
	for _, tool := range f.Tools {
		if size += len(tool.Parameters); size > maxToolSchemaBytes {
			return compiledForm{}, badRequest("tools", "the tools' schemas have more than %d bytes in all: offer fewer tools", maxToolSchemaBytes)
		}
		arguments, err := tool.compile(compiler)
		if err != nil {
			return compiledForm{}, err
		}
		schemas.Arguments[tool.Name] = arguments
		call := f.afterHeader(arguments.Expr)
		for _, header := range f.Syntax.Headers(tool.Name) {
			calls[header] = call
		}
	}
	var answers []*grammar.Expr
	if f.Schema != nil {
		answer, err := compiler.Compile(f.Schema, grammar.SchemaOptions{})
		if err != nil {
			return compiledForm{}, &RequestError{"response_format", err}
		}
		if !f.MustCall {
			schemas.Answer, answers = answer, append(answers, answer.Expr)
		}
	}
	return compiledForm{grammar.New(vocabulary(), f.expr(answers, calls)), schemas}, nil
}

// expr is a whole reply. calls has what follows each header, to the end of the call's JSON.
func (f form) expr(answers []*grammar.Expr, calls map[string]*grammar.Expr) *grammar.Expr {
	marker, afterMarker := grammar.Text(f.Syntax.Open()), f.afterMarker(grammar.Cases(calls))
	if f.Syntax == reply.Llama {
		marker = grammar.Optional(marker)
	}
	if len(calls) > 0 {
		answers = append(answers, grammar.Sequence(marker, afterMarker))
	}
	answer := grammar.Sequence(grammar.Space, grammar.Choice(answers...))
	if !f.MustCall && f.Schema == nil {
		answer = f.freeText(calls, afterMarker)
	}
	switch afterThought := grammar.Until(reply.ThinkClose, answer, false); f.Thinking {
	case isThinking:
		return afterThought
	case mayThink:
		return grammar.Choice(answer, grammar.Sequence(grammar.Space, grammar.Text(reply.ThinkOpen), afterThought))
	default:
		return answer
	}
}

// freeText is any text, in which a call that has been opened ends well.
func (f form) freeText(calls map[string]*grammar.Expr, afterMarker *grammar.Expr) *grammar.Expr {
	if f.Syntax != reply.Llama {
		return grammar.Until(f.Syntax.Open(), afterMarker, true)
	}
	// Without a marker, only a tool's header tells a call from an answer in JSON.
	openings := maps.Clone(calls)
	openings[reply.PythonTag] = afterMarker
	if f.Thinking == mayThink {
		openings[reply.ThinkOpen] = grammar.Until(reply.ThinkClose, grammar.Unless(openings), false)
	}
	return grammar.Unless(openings)
}

var mistralIDExpr = grammar.Repeat(grammar.OneOf("0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"),
	reply.MistralIDLength, reply.MistralIDLength)

func (f form) afterHeader(arguments *grammar.Expr) *grammar.Expr {
	before, after := grammar.Sequence(), grammar.Text("}")
	switch f.Syntax {
	case reply.MistralList:
		after = grammar.Sequence(grammar.Optional(grammar.Sequence(grammar.Text(`, "id": "`), mistralIDExpr, grammar.Text(`"`))), after)
	case reply.MistralArgs:
		id := grammar.Sequence(grammar.Text(reply.MistralID), mistralIDExpr)
		before, after = grammar.Sequence(grammar.Optional(id), grammar.Text(reply.MistralArg)), grammar.Sequence()
	default:
	}
	return grammar.Sequence(before, arguments, after)
}

func (c callable) compile(compiler *grammar.Compiler) (*grammar.Schema, error) {
	parameters := c.Parameters
	if !isSet(parameters) {
		parameters = []byte(`{"properties": {}}`)
	}
	schema, err := compiler.Compile(parameters, grammar.SchemaOptions{Arguments: true, Lenient: !c.Strict})
	if err != nil {
		return nil, badRequest(parametersField(c.Index), "the parameters of %s: %w", c.Name, err)
	}
	return schema, nil
}

// afterMarker is the rest of a reply after the marker of its first call.
func (f form) afterMarker(call *grammar.Expr) *grammar.Expr {
	space, text := grammar.Space, grammar.Text
	several := func(separator, item *grammar.Expr) *grammar.Expr {
		return grammar.Sequence(item, grammar.Repeat(grammar.Sequence(separator, item), 0, f.MostCalls-1))
	}
	switch f.Syntax {
	case reply.Hermes:
		return several(grammar.Sequence(space, text(reply.HermesOpen)), grammar.Sequence(space, call, space, text(reply.HermesClose)))
	case reply.MistralList:
		return grammar.Sequence(space, text("["), several(grammar.Sequence(text(","), space), call), text("]"))
	case reply.MistralArgs:
		return several(text(reply.MistralCalls), call)
	default: // Llama's templates take one call in a turn
		return call
	}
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

func (c *grammarCache) get(f form, vocabulary func() *grammar.Vocabulary) (compiledForm, error) {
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
