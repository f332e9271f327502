package chat

import (
	"crypto/sha256"
	"encoding/gob"
	"maps"
	"slices"
	"sync"

	"github.com/weft/weft/internal/llm/grammar"
	"github.com/weft/weft/internal/llm/reply"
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

func (f form) expr() (*grammar.Expr, error) {
	calls, err := f.callsByHeader()
	if err != nil {
		return nil, err
	}
	var answers []*grammar.Expr
	if f.Schema != nil {
		e, err := grammar.Schema(f.Schema, grammar.SchemaOptions{})
		if err != nil {
			return nil, &RequestError{"response_format", err}
		}
		if !f.MustCall {
			answers = append(answers, e)
		}
	}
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
		return afterThought, nil
	case mayThink:
		return grammar.Choice(answer, grammar.Sequence(grammar.Space, grammar.Text(reply.ThinkOpen), afterThought)), nil
	default:
		return answer, nil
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

// callsByHeader returns what follows each tool's header, to the end of the call's JSON.
func (f form) callsByHeader() (map[string]*grammar.Expr, error) {
	before, after := grammar.Sequence(), grammar.Text("}")
	switch f.Syntax {
	case reply.MistralList:
		after = grammar.Sequence(grammar.Optional(grammar.Sequence(grammar.Text(`, "id": "`), mistralIDExpr, grammar.Text(`"`))), after)
	case reply.MistralArgs:
		id := grammar.Sequence(grammar.Text(reply.MistralID), mistralIDExpr)
		before, after = grammar.Sequence(grammar.Optional(id), grammar.Text(reply.MistralArg)), grammar.Sequence()
	default:
	}
	calls := map[string]*grammar.Expr{}
	size, spent := 0, 0
	for _, tool := range f.Tools {
		if size += len(tool.Parameters); size > maxToolSchemaBytes {
			return nil, badRequest("tools", "the tools' schemas have more than %d bytes in all: offer fewer tools", maxToolSchemaBytes)
		}
		arguments, err := tool.arguments(&spent)
		if err != nil {
			return nil, err
		}
		calls[f.Syntax.Header(tool.Name)] = grammar.Sequence(before, arguments, after)
	}
	return calls, nil
}

func (c callable) arguments(spent *int) (*grammar.Expr, error) {
	if !isSet(c.Parameters) {
		return grammar.Text("{}"), nil
	}
	e, err := grammar.Schema(c.Parameters, grammar.SchemaOptions{ObjectsOnly: true, Lenient: !c.Strict, Spent: spent})
	if err != nil {
		return nil, badRequest(parametersField(c.Index), "the parameters of %s: %w", c.Name, err)
	}
	return e, nil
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
	build func() (*grammar.Grammar, error)
}

func (c *grammarCache) get(f form, vocabulary func() *grammar.Vocabulary) (*grammar.Grammar, error) {
	hash := sha256.New()
	if err := gob.NewEncoder(hash).Encode(f); err != nil {
		return nil, err
	}
	entry := cachedGrammar{[sha256.Size]byte(hash.Sum(nil)), sync.OnceValues(func() (*grammar.Grammar, error) {
		e, err := f.expr()
		if err != nil {
			return nil, err
		}
		return grammar.New(vocabulary(), e), nil
	})}
	c.mu.Lock()
	if i := slices.IndexFunc(c.recent, func(e cachedGrammar) bool { return e.key == entry.key }); i >= 0 {
		entry = c.recent[i]
		c.recent = slices.Delete(c.recent, i, i+1)
	}
	c.recent = slices.Insert(c.recent[:min(len(c.recent), cachedGrammars-1)], 0, entry)
	c.mu.Unlock()
	return entry.build()
}
