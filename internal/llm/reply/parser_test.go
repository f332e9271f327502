package reply

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/weft/weft/internal/llm/grammar"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// family returns the known calls that have a mark.
func family(mark string) Calls {
	return families[slices.IndexFunc(families, func(c Calls) bool { return strings.Contains(Format{Calls: c}.Spelling(), mark) })]
}

func frame(sign string) Frame {
	f, _ := LearnFrame(sign, "", func(string) bool { return false })
	return f
}

func compile(schema string, opts grammar.SchemaOptions) *grammar.Schema {
	s, err := grammar.NewCompiler().Compile([]byte(schema), opts)
	if err != nil {
		panic(err)
	}
	return s
}

// offering gives a format the tools f and g.
func offering(frame Frame, calls Calls) Options {
	schema := compile(`{"additionalProperties": true, "properties": {"s": {"type": "string"}, "n": {"type": "integer"}, "x:<y>": {"type": "boolean"},
		"either": {"type": ["string", "integer", "null"]}, "l": {"type": "array"}, "o": {"$ref": "#/$defs/o"}},
		"$defs": {"o": {"type": ["object", "null"], "properties": {"item": {"type": "string"}}}}}`, grammar.SchemaOptions{Arguments: true, Notation: calls.Notation()})
	return Options{Format: Format{frame, calls}, Tools: map[string]*grammar.Schema{"f": schema, "g": schema}, MostCalls: 4}
}

func (o Options) with(change func(*Options)) Options {
	change(&o)
	return o
}

var (
	noTools     = Options{Format: Format{Think, Hermes}}
	thinking    = Options{Format: Format{Think, Hermes}, Start: InReasoning}
	hermes      = offering(Think, Hermes)
	llama       = offering(Think, family("<|python_tag|>"))
	mistralList = offering(Think, family("[TOOL_CALLS]["))
	mistralArgs = offering(frame("[/THINK]"), family("[ARGS]"))
	harmony     = offering(frame("<|channel|>final"), family("to=functions."))
	qwen        = offering(Think, family("<parameter=$key>\n"))
	gemma       = offering(frame("<|channel>thought"), family("<|tool_call>"))
	python      = offering(Think, family("<|tool_call_start|>"))
	minimax     = offering(Think, family(string(minimaxTag)))
)

// pushAll gives a parser each piece as one token, and returns what each brought, and then the flush.
func pushAll(t *testing.T, l *Layout, pieces ...string) (deltas [][]Delta) {
	v := tokenizer.Vocab{Model: "llama", NoSpacePrefix: true, BOS: tokenizer.None, Tokens: append([]string{"</s>"}, pieces...)}
	for _, piece := range v.Tokens {
		kind := tokenizer.Normal
		if len(piece) > 4 && piece[0] == '[' && l.IsMark(piece) || piece == "<pad>" {
			kind = tokenizer.Control
		}
		v.Kinds = append(v.Kinds, kind)
	}
	tok, err := tokenizer.New(v)
	if err != nil {
		t.Fatal(err)
	}
	p := l.NewParser(tok, "")
	for i := range pieces {
		deltas = append(deltas, p.Push(int32(i+1)))
	}
	return append(deltas, append(p.Push(tok.EOS()), p.Flush()...))
}

// summary joins deltas of one kind, as in "R:thought|A:answer|C0:f|J0:{}".
func summary(t *testing.T, deltas ...[]Delta) string {
	var parts []string
	last := Call
	for _, d := range slices.Concat(deltas...) {
		if d.Text == "" || !utf8.ValidString(d.Text) || (d.ID != "") != (d.Kind == Call) {
			t.Fatalf("bad delta %+v", d)
		}
		if d.Kind != last || d.Kind == Call {
			parts = append(parts, []string{"A:", "R:", fmt.Sprintf("C%d:", d.Index), fmt.Sprintf("J%d:", d.Index)}[d.Kind])
		}
		parts[len(parts)-1] += d.Text
		last = d.Kind
	}
	return strings.Join(parts, "|")
}

func bytesOf(text string) (pieces []string) {
	for i := range len(text) {
		pieces = append(pieces, text[i:i+1])
	}
	return pieces
}

func TestRepliesAreTakenApart(t *testing.T) {
	const same = "="
	inMinimax := strings.NewReplacer("<", string(minimaxTag)).Replace
	for _, c := range []struct {
		opts       Options
		text, want string
	}{
		{noTools, " é <think> <tool_call>\n", same},
		{noTools, "a\xffb\xe4\xb8", "A:a�b��"},
		{noTools, "<think>\nhm\n</think>\n\nyes", "R:hm|A:yes"},
		{noTools, "<think>\n\n</think>\n\nyes", "A:yes"},
		{noTools, "<thi", same},
		{thinking, "hm</think>yes</think>", "R:hm|A:yes</think>"},
		{thinking, "cut </th", "R:cut </th"},
		{hermes, "<think><tool_call></think>ok\n<tool_call>\n" + `{"name": "f", "arguments": {"a": "}</tool_call>\""}}` + "\n</tool_call>\n" +
			`<tool_call>{"name":"g","arguments":{}}</tool_call>`, `R:<tool_call>|A:ok|C0:f|J0:{"a": "}</tool_call>\""}|C1:g|J1:{}`},
		{hermes, "a\n<tool_call>\nf()</tool_call>", same},
		{hermes, `<tool_call>{"name": "unknown", "arguments": {}}</tool_call>`, same},
		{hermes, `<tool_call>{"name":"f","arguments":{"a`, `C0:f|J0:{"a`},
		{hermes, `<tool_call>{"name":"f","arguments":{}}</tool_`, `C0:f|J0:{}`},
		{hermes, `<tool_call>{<tool_call>{"name":"g","arguments":{}}</tool_call>`, "A:<tool_call>{|C0:g|J0:{}"},
		{hermes.with(func(o *Options) { o.Answer = compile("{}", grammar.SchemaOptions{}) }), `["<tool_call>{"name":"g","arguments":{}}`, same},
		{llama, `{"name": "f", "parameters": {"a": 1}}`, `C0:f|J0:{"a": 1}`},
		{llama, `{"parameters": "{}", "name": "f"}`, `C0:f|J0:{}`},
		{llama, `<|python_tag|>{"type": "function", "name": "f", "parameters": {}}; {"name": "g", "parameters": {}}`, "C0:f|J0:{}|C1:g|J1:{}"},
		{llama, `{"name": "f", "age": 3}`, same},
		{llama, `<|python_tag|>print(1)`, same},
		{llama, `Write {"name": "f", "parameters": {}}`, same},
		{mistralList, `[TOOL_CALLS] [{"name": "f", "arguments": {"a": [1]}, "id": "abcdefghi"}, {"name": "g", "arguments": {}}]`, `C0:f|J0:{"a": [1]}|C1:g|J1:{}`},
		{mistralList, `[1] [TOOL_CALLS][f]`, same},
		{mistralArgs, `[THINK]hm[/THINK]ok[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"a": 1}[TOOL_CALLS]g[ARGS]{}`, `R:hm|A:ok|C0:f|J0:{"a": 1}|C1:g|J1:{}`},
		{mistralArgs, `[TOOL_CALLS]h[ARGS]{}`, same},

		{harmony, "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>to=functions.f", "R:hm|A:to=functions.f"},
		{harmony, "<|channel|>commentary<|message|>ok<|end|><|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}", "A:ok|C0:f|J0:{}"},
		{harmony, " to=functions.g<|channel|>analysis<|message|>{}", "C0:g|J0:{}"},
		{harmony, "<|channel|>commentary to=assistant<|channel|>final <|constrain|>json<|message|>{}", "A:{}"},

		{qwen, "<think>hm\n<tool_call>\n<function=f>\n<parameter=s>\n\n a</parameter>\n\n</parameter>\n</function>\n</tool_call>", `R:hm|C0:f|J0:{"s": "\n a</parameter>\n"}`},
		{qwen, "<function=f>\n<parameter=s>\n</parameter>\n<parameter=x:<y>>\nTrue\n</parameter>\n</function>", `C0:f|J0:{"s": "", "x:<y>": true}`},
		{qwen, "#include <functional> <function=h>", same},
		{qwen, "<function=f><parameter=either>\nNone\n</parameter></function><function=f><parameter=either>\n1.5\n</parameter></function>" +
			"<function=f><parameter=either>\n-15\n</parameter><parameter=a>\n[1, x]\n</parameter><parameter=b>\n{\"c\": [1]}\n</parameter></function>",
			`C0:f|J0:{"either": null}|C1:f|J1:{"either": "1.5"}|C2:f|J2:{"either": -15, "a": "[1, x]", "b": {"c": [1]}}`},
		{qwen, "<function=f>\n<parameter=l>\n[\"\\n</parameter>\"]\n</parameter>\n<parameter=s>\ncut", `C0:f|J0:{"l": ["\n</parameter>"], "s": "cut`},
		{gemma, `<|channel>thought` + "\n" + `hm<channel|><|tool_call>call:f{a:{b c:[<|"|>"\<|"|>,1e3,null]},n: 1}<tool_call|>`, `R:hm|C0:f|J0:{"a": {"b c": ["\"\\", 1e3, null]}, "n": 1}`},
		{gemma, "yes<|channel>thought\n<channel|><channel|>", "A:yes"},
		{python, `<|tool_call_start|>[f(s='"\'\x41\d\u00e9', a={'b': [None, "c"]}), g()]<|tool_call_end|>`, `C0:f|J0:{"s": "\"'\u0041\\d\u00e9", "a": {"b": [null, "c"]}}|C1:g|J1:{}`},
		{minimax, inMinimax(`<tool_call><invoke name="f"><o><item>1</item></o><l><item>1</item><item><a>b</a></item></l></invoke><invoke name="g"><l></l><o></o></invoke></tool_call>`),
			`C0:f|J0:{"o": {"item": "1"}, "l": [1, {"a": "b"}]}|C1:g|J1:{"l": [], "o": {}}`},
	} {
		if c.want == same {
			c.want = "A:" + c.text
		}
		l := NewLayout(c.opts)
		for _, pieces := range [][]string{{c.text}, bytesOf(c.text)} {
			if got := summary(t, pushAll(t, l, pieces...)...); got != c.want {
				t.Errorf("%q in %d tokens gave %q, want %q", c.text, len(pieces), got, c.want)
			}
		}
		if m := grammar.New(nil, l.Expr()).NewMatcher(); strings.Contains(c.want, "C0:") && !m.Skip(c.text) {
			t.Errorf("the grammar refuses %q", c.text)
		}
	}
}

func TestOnlyWhatCouldBeAMarkIsHeldBack(t *testing.T) {
	for _, c := range []struct {
		opts         Options
		pieces, want []string
	}{
		{hermes, []string{"a <", "b", "<pad>", "\xc3", "\xa9\n<tool", "s"}, []string{"A:a ", "A:<b", "", "", "A:é", "A:\n<tools", ""}},
		{llama, []string{`{"`, `b`, `": 1`}, []string{"", `A:{"b`, `A:": 1`, ""}},
		{hermes, []string{"<tool_call>", `{"name": "f", "arguments": `, `{"a`, `": 1}}`, "</tool"}, []string{"", "C0:f", `J0:{"a`, `J0:": 1}`, "", ""}},
		{qwen, []string{"<function=f>", "<parameter=either>\nnu", "t\n<", "a"}, []string{"C0:f", `J0:{"either": `, `J0:"nut`, `J0:\n<a`, ""}},
	} {
		var got []string
		for _, deltas := range pushAll(t, NewLayout(c.opts), c.pieces...) {
			got = append(got, summary(t, deltas))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%q gave %q, want %q", c.pieces, got, c.want)
		}
	}
}

func TestMistralsIDsHaveNineCharactersAndDiffer(t *testing.T) {
	deltas := slices.Concat(pushAll(t, NewLayout(mistralArgs), "[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]f[ARGS]{}")...)
	if a, b := deltas[0].ID, deltas[2].ID; len(a) != ShortIDLength || a == b {
		t.Errorf("got %q and %q", a, b)
	}
}

// layouts has every family's calls, each in some frame.
var layouts = sync.OnceValue(func() (all []*Layout) {
	for i, calls := range families {
		opts := offering(slices.Concat(frames, tagFrames)[i%(len(frames)+len(tagFrames))], calls)
		all = append(all, NewLayout(opts), NewLayout(opts.with(func(o *Options) { o.Format.Frame, o.Start = Think, InReasoning })))
	}
	return all
})

var grammars = sync.OnceValue(func() map[*Layout]*grammar.Grammar {
	all := map[*Layout]*grammar.Grammar{}
	for _, l := range layouts() {
		all[l] = grammar.New(nil, l.Expr())
	}
	return all
})

var someCalls = []Written{{"1", "f", `{"s": "é", "n": 1, "either": null}`}, {"2", "g", `{}`}}

// fragments are a layout's marks, and what may stand between them.
func fragments(l *Layout) []string {
	marks := strings.NewReplacer("$name", "f", "$key", "a", "$id", "1").Replace(l.spelling)
	whole := l.Format.Calls.Write(someCalls)
	begun, _, _ := strings.Cut(whole, "é")
	return slices.DeleteFunc(append(strings.Split(marks, "\x00"), whole, begun, `{"a": "é"}`,
		"f", "1", "True", "{", "}", "[", "]", ",", ":", `"`, "'", `\`, `\u00`, " ", "\n", "<", "中", "\xe4", "\xff"), func(s string) bool { return s == "" })
}

// parse feeds a parser with pieces of text, as its tokenizer would give them.
func parse(l *Layout, pieces ...string) (deltas [][]Delta) {
	p := l.newParser()
	for _, piece := range pieces {
		deltas = append(deltas, p.feed(piece))
	}
	p.ended = true
	return append(deltas, p.feed(""))
}

// checkCuts compares a text in the given pieces with the same in one piece, and the parser with the grammar.
func checkCuts(t *testing.T, l *Layout, pieces []string) {
	text := strings.Join(pieces, "")
	whole := parse(l, text)
	if got, want := summary(t, parse(l, pieces...)...), summary(t, whole...); got != want {
		t.Fatalf("%q gave %q, and in one piece %q", pieces, got, want)
	}
	m := grammars()[l].NewMatcher()
	for _, b := range []byte(text) {
		if !m.Skip(string([]byte{b})) {
			return
		}
	}
	arguments := map[int]string{}
	for _, d := range slices.Concat(whole...) {
		switch d.Kind {
		case Call:
			arguments[d.Index] = ""
		case Arguments:
			arguments[d.Index] += d.Text
		default:
		}
	}
	for _, text := range arguments {
		if m.Complete() && !json.Valid([]byte(text)) {
			t.Fatalf("the grammar takes %q, whose arguments are %q", pieces, text)
		}
	}
}

func TestTheResultDoesNotDependOnTheCuts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, l := range layouts() {
		parts := fragments(l)
		for range 30 {
			text := ""
			for range 1 + random.IntN(12) {
				text += parts[random.IntN(len(parts))]
			}
			checkCuts(t, l, strings.Split(string([]rune(text)), ""))
		}
	}
}

func TestWhatWeftWritesItReads(t *testing.T) {
	for _, calls := range families {
		l, want := NewLayout(offering(Think, calls)), `C0:f|J0:{"s": "é", "n": 1, "either": null}|C1:g|J1:{}`
		written := someCalls
		if calls.Single {
			written, want = written[:1], strings.TrimSuffix(want, "|C1:g|J1:{}")
		}
		if got := summary(t, parse(l, calls.Write(written))...); got != want {
			t.Errorf("%q gave %q", calls.Write(written), got)
		}
	}
}

func FuzzCharactersGiveWhatTheWholeTextGives(f *testing.F) {
	for i, l := range layouts() {
		f.Add(uint8(i), l.Format.Frame.Leave+l.Format.Calls.Write(someCalls))
	}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		checkCuts(t, layouts()[int(which)%len(layouts())], strings.Split(string([]rune(text)), ""))
	})
}
