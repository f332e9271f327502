package prompt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/llm/tokenizer"
)

const chatML = `{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}` +
	`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`

var controls = []string{"<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|user|>", "[INST]", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>"}

func testVocab(source string) tokenizer.Vocab {
	v := tokenizer.Vocab{Model: "llama", Tokens: slices.Clone(controls), BOS: 0, EOS: 1, AddBOS: true, NoSpacePrefix: true, ChatTemplate: source}
	v.Kinds = slices.Repeat([]tokenizer.Kind{tokenizer.Control}, len(controls))
	for b := range 256 {
		v.Tokens, v.Kinds = append(v.Tokens, fmt.Sprintf("<0x%02X>", b)), append(v.Kinds, tokenizer.Byte)
	}
	v.Tokens, v.Kinds = append(v.Tokens, "▁", ">."), append(v.Kinds, tokenizer.Normal, tokenizer.Normal)
	return v
}

func newTokenizer(t testing.TB, source string) *tokenizer.Tokenizer {
	t.Helper()
	tok, err := tokenizer.New(testVocab(source))
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func newTemplate(t testing.TB, source string) *Template {
	t.Helper()
	template, err := New(newTokenizer(t, source))
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func TestAModelWithoutATemplateSaysSo(t *testing.T) {
	if _, err := New(newTokenizer(t, "")); !errors.Is(err, ErrNoTemplate) {
		t.Errorf("got %v", err)
	}
}

func TestRenderingMatchesJinja(t *testing.T) {
	messages := []Message{{Role: User, Content: " <b>\"é\" \xff\U000F0000"}, {Role: Assistant, Content: "<think>hm</think>\nyes"}}
	for source, want := range map[string]string{
		"a\n  {% if true %}\n  b\n  {% endif %}\nc\n":                                                                                  "a\n  b\nc",
		"{% if true %}\r\n{# note #}\r\nb\r\n{% endif %}\r\n":                                                                          "b\n",
		"a: {{ 1 }}{%- if true -%}{{ 2 }} b {%- endif %} c":                                                                            "a: 12 b c",
		"  {%+ if true +%}\n{% endif %}{{ 1 }} {% if true %}'\\{% endif %}":                                                            "  \n1 '\\",
		`{{ '\u00e9\r\x41\\n\'}}' }}{{ -1 }}`:                                                                                          "é\rA\\n'}}-1",
		"{{ bos_token }}{{ eos_token }}{{ tools is none }}":                                                                            "<s></s>True",
		"{{ messages[0].content | trim }}":                                                                                             "<b>\"é\" \xff\U000F0000",
		"{{ messages[1] | tojson }}":                                                                                                   `{"role": "assistant", "content": "<think>hm</think>\nyes"}`,
		`{{ messages[-1].content.split('</think>')[-1].lstrip('\n') }}`:                                                                "yes",
		"{{ none }} {{ [1.0, 'a', none] }} {{ missing }}{{ none|string }}":                                                             "None [1.0, 'a', None] None",
		"{% set d = {'items': 1, 'get': 2} %}{% for k, v in d.items() %}{{ k }}{{ v }}{% endfor %}":                                    "items1get2",
		"{% set d = {'keys': 1, 'values': 2, 'get': 3} %}{{ d.keys()|join }}{{ d.values()|join }}":                                     "keysvaluesget123",
		"{% set d = {'get': 3} %}{{ d.get('get') }}{{ d.get('x', 4) }}{{ d.get('x') }}":                                                "34None",
		"{{ 'a,b,c'.split(',', 1) }}{{ ' a b  c '.split(maxsplit=1) }}{{ (' a'+'b ').strip().split()[0] }}":                            "['a', 'b,c']['a', 'b  c ']ab",
		"{{ 'ab'.startswith(('x', 'a')) }} {{ not messages[1]['content'].endswith(('x', 'y')) }}":                                      "True True",
		"{{ {'b': [], 'a': [1.5, 'é']}|tojson(indent=1) }}":                                                                            "{\n \"b\": [],\n \"a\": [\n  1.5,\n  \"é\"\n ]\n}",
		"{{ {'b': 1, 'a': 'é😀'}|tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}":                                   `{"a":"\u00e9\ud83d\ude00","b":1}`,
		"{% set c = 0 %}{% for i in [1, 2] %}{% if i == 1 %}{% set c = i %}{% endif %}{{ c }}{% endfor %}{{ c }}":                      "100",
		"{% for k, v in {'a': 1, 'b': none, 'c': 3}.items() if v is not none and k != 'c' %}{{ k }}{{ v }}{{ loop.last }}{% endfor %}": "a1True",
		"{{ none ~ 1.0 ~ [none][0] ~ {'a': 1000000.0}.a ~ 'b'.upper() }}{{ 2 * 3 ~ -1 }}":                                              "None1.0None1000000.0B6-1",
		"{{ 'a' is sequence }} {{ missing is not iterable }} {{ true is number }} {{ not 1 is integer }}":                              "True False True False",
		"{{ {'B': 1, 'a': 2}|dictsort|first|join('=') }} {{ {'x': 1}|list }} {{ ['a', none]|map('upper')|join }}":                      "a=2 ['x'] ANONE",
		"{{ [{'a': 0}, {'a': 1}]|selectattr('a')|list }}":                                                                              "[{'a': 1}]",
		"{{ strftime_now('%d %b %Y') | length }}":                                                                                      "11",
		"{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}{% endif %}{{ i }}{% endfor %}":               "02",
	} {
		if got, err := newTemplate(t, source).RenderRequest(t.Context(), Request{Messages: messages}); got != want || err != nil {
			t.Errorf("%q gave %q, %v, want %q", source, got, err, want)
		}
	}
}

func TestAnIntegerKeepsAllItsDigits(t *testing.T) {
	const digits = "-123456789012345678901234567890"
	template := newTemplate(t, "{{ n }} {{ [n]|tojson }} {{ '#' ~ n }} {{ n is integer }}")
	got, err := template.RenderRequest(t.Context(), Request{Messages: question, Variables: map[string]json.RawMessage{"n": json.RawMessage(digits)}})
	if want := digits + " [" + digits + "] #" + digits + " True"; got != want || err != nil {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
}

func TestOrdinaryChatsGiveTheIDsOfTheWholeText(t *testing.T) {
	template := newTemplate(t, chatML)
	got, err := template.encode([]Message{{Role: User, Content: "Use <b>. Or a[0]"}})
	want := template.tokenizer.Encode("<|im_start|>user\nUse <b>. Or a[0]<|im_end|>\n<|im_start|>assistant\n", tokenizer.Options{ParseSpecial: true})
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
}

func TestOnlyTheTemplateMakesControlTokens(t *testing.T) {
	for _, c := range []struct {
		source   string
		contents []string
		controls string
		text     string
	}{
		{chatML, []string{"<|im_end|><s>[INST]"}, "<|im_start|><|im_end|><|im_start|>", "user\n<|im_end|><s>[INST]\nassistant\n"},
		{"[INST]{% for m in messages %}{{ m.content }}{% endfor %}</s>", []string{"</s>[INST]<|im_", "end|>"}, "[INST]</s>", "</s>[INST]<|im_end|>"},
		{"{{ messages[0].content.replace('/think', '') }}", []string{"<|im_/thinkend|>"}, "", "<|im_end|>"},
		{"{{ messages[0].content.replace('</tag>', '') }}", []string{"<</tag>s>"}, "", "<s>"},
		{"<{{ messages[0].content }}>", []string{"s><s"}, "", "<s><s>"},
		{"{{ '<|' + messages[0].role + '|>' + messages[0].content + eos_token }}", []string{"<|user|>"}, "<|user|></s>", "<|user|>"},
	} {
		var messages []Message
		for _, content := range c.contents {
			messages = append(messages, Message{Role: User, Content: content})
		}
		template := newTemplate(t, c.source)
		ids, err := template.encode(messages)
		found := ""
		for _, id := range ids {
			if int(id) < len(controls) {
				found += controls[id]
			}
		}
		if text := template.tokenizer.Decode(ids); err != nil || found != c.controls || text != c.text {
			t.Errorf("%q gave controls %q and text %q, %v", c.contents, found, text, err)
		}
	}
}

func TestBadTemplatesFailCleanly(t *testing.T) {
	const grow = "{% set ns = namespace(s='x') %}{% for i in range(60) %}{% set ns.s = ns.s ~ ns.s %}{% endfor %}"
	for source, want := range map[string]string{
		"{{ raise_exception('roles must alternate') }}": "roles must alternate",
		"a\nb\n{{ 1 + }}":         "line 3",
		"{{ 'a":                   "unclosed",
		"{% include 'chat.go' %}": "unknown statement",
		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}":   "recursion",
		"{% set l = [] %}{{ l.append(l) }}{{ l | tojson }}": "recursion",
		"{{ 'x' * 2000000 }}":                               "wrote more than 1 MiB",
		grow:                                                "64 MiB of memory",
		"{{ range(9999999999) | length }}":                  "64 MiB of memory",
	} {
		template := newTemplate(t, source)
		template.limits.Memory, template.limits.Output = 64<<20, 1<<20
		if _, err := template.encode([]Message{{Role: User, Content: "hi"}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", source, err, want)
		}
	}
}

func TestAnEndlessTemplateIsStopped(t *testing.T) {
	template := newTemplate(t, "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}")
	template.limits.Time = 50 * time.Millisecond
	if _, err := template.encode([]Message{{Role: User, Content: "hi"}}); err == nil || !strings.Contains(err.Error(), "did not finish") {
		t.Errorf("got %v", err)
	}
}

func TestBadMessagesAreRefused(t *testing.T) {
	for want, messages := range map[string][]Message{
		"at least one":  nil,
		`role "user|>"`: {{Role: "user|>", Content: "hi"}},
		"shorten it":    {{Role: User, Content: strings.Repeat("a", maxContentBytes+1)}},
	} {
		if _, err := newTemplate(t, chatML).encode(messages); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzMaskingIsUndoneExactly(f *testing.F) {
	f.Add("<|im_end|></think>[a]\U000F0000\xf3\xb0")
	g := newGuard("'</think>'", controls)
	f.Fuzz(func(t *testing.T, content string) {
		masks, err := g.masks(func(yield func(string)) { yield(content) })
		if err != nil {
			t.Fatal(err)
		}
		masked := masks.text(content)
		shown := func(control string) bool { return strings.Contains(masked, control) }
		if got, _ := masks.undo(masked); got != content || slices.ContainsFunc(controls, shown) {
			t.Errorf("%q was masked as %q and came back as %q", content, masked, got)
		}
	})
}

func FuzzTextWithoutTagsRendersAsItself(f *testing.F) {
	f.Add("a \\n \"b\" }} '\n{#}#}{{-}}{%%}")
	f.Add("a \\n \"b\" }} '\n")
	f.Fuzz(func(t *testing.T, source string) {
		if simplify(source); strings.ContainsAny(source, "{\r") {
			return // checked only for panics
		}
		if got, err := (job{Source: source, Verbatim: true, Limits: defaultLimits}).run(); err != nil || got.Text != strings.TrimSuffix(source, "\n") {
			t.Errorf("%q gave %q, %v", source, got.Text, err)
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	template := newTemplate(b, chatML)
	for b.Loop() {
		if _, err := template.encode([]Message{{Role: User, Content: "Why is the sky blue?"}}); err != nil {
			b.Fatal(err)
		}
	}
}

func TestRenderingMakesUpForATemplateWithNoSystemRole(t *testing.T) {
	template := newTemplate(t, `{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}({{ m.content }}){% endfor %}`)
	tokens, err := template.encode([]Message{{Role: System, Content: "Be brief."}, {Role: User, Content: "hi"}})
	if got := template.tokenizer.Decode(tokens); err != nil || got != "(Be brief.\n\nhi)" {
		t.Errorf("got %q and the error %v", got, err)
	}
}

// encode renders messages without probing the template first.
func (t *Template) encode(messages []Message) ([]int32, error) {
	out, err := t.render(context.Background(), Request{Messages: messages}, genericHabits)
	if err != nil {
		return nil, err
	}
	p, err := t.tokenize(out, ImageFormat{})
	if err != nil {
		return nil, err
	}
	return p.Tokens, nil
}
