package reply

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/weft/weft/internal/llm/tokenizer"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	m.Run()
}

var tools = []string{"f", "g"}

// pushAll gives a parser each piece as one token, and returns what each brought, and then the flush.
func pushAll(t rapid.TB, opts Options, pieces ...string) (deltas [][]Delta) {
	v := tokenizer.Vocab{Model: "llama", NoSpacePrefix: true, BOS: tokenizer.None, Tokens: append([]string{"</s>"}, pieces...)}
	for _, piece := range v.Tokens {
		kind := tokenizer.Normal
		if opts.Syntax.IsMarker(piece) || piece == "<pad>" {
			kind = tokenizer.Control
		}
		v.Kinds = append(v.Kinds, kind)
	}
	tok, err := tokenizer.New(v)
	if err != nil {
		t.Fatal(err)
	}
	opts.Tools = tools
	p := NewParser(tok, opts)
	for i := range pieces {
		deltas = append(deltas, p.Push(int32(i+1)))
	}
	return append(deltas, append(p.Push(tok.EOS()), p.Flush()...))
}

// summary joins deltas of one kind, as in "R:thought|A:answer|C0:f|J0:{}".
func summary(t rapid.TB, deltas ...[]Delta) string {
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
	for _, c := range []struct {
		opts       Options
		text, want string
	}{
		{Options{}, " é <think> <tool_call>\n", same},
		{Options{}, "a\xffb\xe4\xb8", "A:a�b��"},
		{Options{}, "<think>\nhm\n</think>\n\nyes", "R:hm|A:yes"},
		{Options{}, "<think>\n\n</think>\n\nyes", "A:yes"},
		{Options{}, "<thi", same},
		{Options{Thinking: true}, "hm</think>yes</think>", "R:hm|A:yes</think>"},
		{Options{Thinking: true}, "cut </th", "R:cut </th"},
		{Options{Syntax: Hermes}, "<think><tool_call></think>ok\n<tool_call>\n" + `{"name": "f", "arguments": {"a": "}</tool_call>\""}}` + "\n</tool_call>\n" +
			`<tool_call>{"arguments":"{}","name":"g"}</tool_call> end`, `R:<tool_call>|A:ok|C0:f|J0:{"a": "}</tool_call>\""}|C1:g|J1:{}|A:end`},
		{Options{Syntax: Hermes}, `<tool_call>{"name":"f"}`, "C0:f|J0:{}"},
		{Options{Syntax: Hermes}, "a\n<tool_call>\nf()</tool_call>", same},
		{Options{Syntax: Hermes}, `<tool_call>{"name": "unknown", "arguments": {}}</tool_call>`, same},
		{Options{Syntax: Hermes}, `<tool_call>{"name":"f","arguments":{"a":}}</tool_call>`, same},
		{Options{Syntax: Hermes}, `<tool_call>{"name":"f","arguments":{"a`, same},
		{Options{Syntax: Hermes}, `<tool_call>{<tool_call>{"name":"g"}</tool_call>`, "A:<tool_call>{|C0:g|J0:{}"},
		{Options{Syntax: Hermes, CallsFirst: true}, `["<tool_call>{"name":"g"}`, same},
		{Options{Syntax: Llama}, `{"name": "f", "parameters": {"a": 1}}`, `C0:f|J0:{"a": 1}`},
		{Options{Syntax: Llama}, `<|python_tag|>{"type": "function", "name": "f", "parameters": {}}; {"name": "g", "parameters": {}}`, "C0:f|J0:{}|C1:g|J1:{}"},
		{Options{Syntax: Llama}, `{"name": "f", "age": 3}`, same},
		{Options{Syntax: Llama}, `<|python_tag|>print(1)`, same},
		{Options{Syntax: Llama}, `Write {"name": "f", "parameters": {}}`, same},
		{Options{Syntax: MistralList}, `[TOOL_CALLS] [{"name": "f", "arguments": {"a": [1]}, "id": "abcdefghi"}, {"name": "g", "arguments": {}}]`, `C0:f|J0:{"a": [1]}|C1:g|J1:{}`},
		{Options{Syntax: MistralList}, `[1] [TOOL_CALLS][f]`, same},
		{Options{Syntax: MistralArgs}, `ok[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"a": 1}[TOOL_CALLS]g[ARGS]{}`, `A:ok|C0:f|J0:{"a": 1}|C1:g|J1:{}`},
		{Options{Syntax: MistralArgs}, `[TOOL_CALLS]h[ARGS]{}`, same},
	} {
		if c.want == same {
			c.want = "A:" + c.text
		}
		for _, c.opts.Constrained = range []bool{false, true} {
			for _, pieces := range [][]string{{c.text}, bytesOf(c.text)} {
				if got := summary(t, pushAll(t, c.opts, pieces...)...); got != c.want {
					t.Errorf("%q in %d tokens with %+v gave %q, want %q", c.text, len(pieces), c.opts, got, c.want)
				}
			}
		}
	}
}

func TestOnlyWhatCouldBeAMarkerIsHeldBack(t *testing.T) {
	for _, c := range []struct {
		opts         Options
		pieces, want []string
	}{
		{Options{Syntax: Hermes}, []string{"a <", "b", "<pad>", "\xc3", "\xa9\n<tool", "s"}, []string{"A:a ", "A:<b", "", "", "A:é", "A:\n<tools", ""}},
		{Options{Syntax: Llama}, []string{`{"`, `b`, `": 1`}, []string{"", `A:{"b`, `A:": 1`, ""}},
		{Options{Syntax: Hermes, Constrained: true}, []string{HermesOpen, Hermes.Header("f"), `{"a`, `": 1}}`, "</tool"}, []string{"", "C0:f", `J0:{"a`, `J0:": 1}`, "", ""}},
		{Options{Syntax: Hermes}, []string{HermesOpen, Hermes.Header("f"), `{"a`, `": 1}}`}, []string{"", "", "", `C0:f|J0:{"a": 1}`, ""}},
	} {
		var got []string
		for _, deltas := range pushAll(t, c.opts, c.pieces...) {
			got = append(got, summary(t, deltas))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%q gave %q, want %q", c.pieces, got, c.want)
		}
	}
}

func TestMistralsIDsHaveNineCharactersAndDiffer(t *testing.T) {
	deltas := slices.Concat(pushAll(t, Options{Syntax: MistralArgs}, "[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]f[ARGS]{}")...)
	if a, b := deltas[0].ID, deltas[2].ID; len(a) != MistralIDLength || a == b {
		t.Errorf("got %q and %q", a, b)
	}
}

var fragments = []string{
	ThinkOpen, ThinkClose, HermesOpen, HermesClose, PythonTag, MistralCalls, MistralID, MistralArg,
	Hermes.Header("f"), Llama.Header("g"), `{"name":"f","arguments":{}}`, `{"a": "é"}`, "{}}", "[TOOL_CALLS][", "[TOOL_CALLS]f[ARGS]",
	"f", "{", "}", "[", "]", ",", ";", `"`, `\`, " ", "\n", "<", "中", "\xe4", "\xff",
}

// checkCuts compares a text in the given pieces with the same in one piece.
func checkCuts(t rapid.TB, opts Options, pieces []string) {
	text := strings.Join(pieces, "")
	whole := pushAll(t, opts, text)
	got, want := summary(t, pushAll(t, opts, pieces...)...), summary(t, whole...)
	if got != want {
		t.Fatalf("%q with %+v gave %q, and in one piece %q", pieces, opts, got, want)
	}
	onlyText := !opts.Thinking && !strings.Contains(text, ThinkOpen)
	for _, d := range slices.Concat(whole...) {
		if onlyText = onlyText && d.Kind == Answer; d.Kind == Arguments && !opts.Constrained && !json.Valid([]byte(d.Text)) {
			t.Fatalf("%q gave the arguments %q", text, d.Text)
		}
	}
	if onlyText && strings.TrimPrefix(got, "A:") != string([]rune(text)) {
		t.Fatalf("%q came out as %q", text, got)
	}
}

func optionsFrom(bits uint8) Options {
	return Options{Syntax: Syntax(bits>>3) % (MistralArgs + 1), Thinking: bits&7 == 7, CallsFirst: bits&6 == 2, Constrained: bits&1 != 0}
}

func TestTheResultDoesNotDependOnTheCuts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOfN(rapid.SampledFrom(fragments), 1, 20).Draw(t, "parts")
		var pieces []string
		for text := strings.Join(parts, ""); text != ""; {
			n := rapid.IntRange(1, min(len(text), 12)).Draw(t, "cut")
			pieces, text = append(pieces, text[:n]), text[n:]
		}
		for bits := range uint8(40) {
			checkCuts(t, optionsFrom(bits), parts)
			checkCuts(t, optionsFrom(bits), pieces)
		}
	})
}

func FuzzBytesGiveWhatTheWholeTextGives(f *testing.F) {
	for bits := range uint8(40) {
		f.Add(bits, strings.Join(fragments[bits/2:], ""))
	}
	f.Fuzz(func(t *testing.T, bits uint8, text string) {
		if !strings.Contains(text, "▁") && text != "<pad>" && !strings.Contains(text, "<|e") && text != "<|im_end|>" && text != "<end_of_turn>" {
			checkCuts(t, optionsFrom(bits), bytesOf(text))
		}
	})
}
