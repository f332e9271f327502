package grammar

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

func TestTheCheckNamesWhatTheGrammarLetsThrough(t *testing.T) {
	for _, c := range []struct{ schema, text, want string }{
		{`{"properties":{"a":{"uniqueItems":true}}}`, `{"a":[{"x":1,"y":2},{"y":2,"x":1.0}]}`, `#/a does not fit "uniqueItems"`},
		{`{"items":{"pattern":"^(?P<c>.)(?P=c)$"}}`, `["aa","ab"]`, `#/1 does not fit "pattern"`},
		{`{"pattern":"(?<=ab)c"}`, `"bc"`, `"pattern"`},
		{`{"multipleOf":1000003}`, `1000004`, `"multipleOf"`},
		{`{"oneOf":[{"type":"integer"},{"type":"number"}]}`, `1`, `"oneOf"`},
		{`{"not":{"const":1}}`, `1.0`, `"not"`},
		{`{"contains":{"const":1},"maxContains":1}`, `[1,1]`, `"contains"`},
		{`{"type":"object"}`, `{"a":1,"\u0061":2}`, ""},
	} {
		s := mustSchema(t, c.schema, SchemaOptions{})
		if err := s.Check(c.text); !matches(s.Expr, c.text) || (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s on %s: got %v, want %s", c.schema, c.text, err, c.want)
		}
	}
	if err := mustSchema(t, `{}`, SchemaOptions{Arguments: true}).Check(`{"o":{"a":1,"\u0061":2}}`); fmt.Sprint(err) != "#/o/a is given twice" {
		t.Errorf("got %v", err)
	}
}

func TestPatternsAreReadAsJavaScriptAndPythonWriteThem(t *testing.T) {
	for source, texts := range map[string][2]string{
		`^\S+$`:                {"é", "a\u00a0"},
		`^[^\s]\s$`:            {"a\u3000", "\u3000 "},
		`^.$`:                  {"😀", "\r"},
		`^(?s:.)\Z`:            {"\n", "a\n"},
		`^[^]$`:                {"\n", ""},
		`^[^]a]$`:              {"b", "]"},
		`^\ud83d\ude00\u{41}$`: {"😀A", "😀"},
		`^[\p{Emoji}.]\P{L}$`:  {"😀1", "a1"},
		`^(?<n>a)[(?=]\cJ$`:    {"a=\n", "a\n"},
		`^[[:alpha:]]$`:        {"a", "1"},
		`(?m)^b$`:              {"a\nb", "ab"},
		`^(?=a)(a*|b?)*c$`:     {"abac", "bc"},
	} {
		s := mustSchema(t, `{"pattern":`+stringValue(source).Raw+`}`, SchemaOptions{})
		for i, text := range texts {
			text = stringValue(text).Raw
			if want := i == 0; matches(s.Expr, text) != want || (s.Check(text) == nil) != want {
				t.Errorf("%s takes %s: %v, and the check says %v", source, text, matches(s.Expr, text), s.Check(text))
			}
		}
	}
}

func TestAPatternOverrulesAFormatThatContradictsIt(t *testing.T) {
	s := mustSchema(t, `{"type":"string","format":"time","pattern":"^\\d\\d:\\d\\d$"}`, SchemaOptions{})
	if err := s.Check(`"12:30"`); err != nil || !matches(s.Expr, `"12:30"`) {
		t.Errorf("the time is not taken: %v", err)
	}
}

func list(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(strings.ReplaceAll(format, "§", strconv.Itoa(i)), "¶", strconv.Itoa(i+1))
	}
	return strings.Join(items, ",")
}

func TestConditionsThatAreTooManyToHoldAreStillChecked(t *testing.T) {
	s := mustSchema(t, `{"type":"object","dependentRequired":{`+list(30, `"a§":["b§"]`)+`}}`, SchemaOptions{})
	if s.Check(`{"a7":1,"b7":1}`) != nil || s.Check(`{"a7":1}`) == nil || !matches(s.Expr, `{"a7":1,"b7":1}`) {
		t.Error("got the wrong texts")
	}
}

func TestCheckingEndsOnSchemasThatWouldTakeForEver(t *testing.T) {
	doubling := `{"$ref":"#/$defs/0","$defs":{` + list(60, `"§":{"anyOf":[{"$ref":"#/$defs/¶"},{"$ref":"#/$defs/¶"}]}`) + `,"60":{"type":"null"}}}`
	if err := mustSchema(t, doubling, SchemaOptions{}).Check(`1`); !strings.Contains(fmt.Sprint(err), "anyOf") {
		t.Errorf("got %v", err)
	}
	err := mustSchema(t, `{"not":{"pattern":"^(a|aa|a?)+\\1b$"}}`, SchemaOptions{}).Check(`"` + strings.Repeat("a", 200) + `cb"`)
	if !strings.Contains(fmt.Sprint(err), "takes too long") {
		t.Errorf("got %v", err)
	}
}

func TestCompilingAllocatesLittleWhateverTheSchema(t *testing.T) {
	if testing.Short() {
		t.Skip("under the race detector, pools drop what they are given")
	}
	const fixed = 64 << 20 // with garbage, so far less is held at once
	objects := func(n int, property string) string {
		return `{"properties":{` + list(n, `"o§":{"properties":{`+strings.ReplaceAll(list(500, `"p§":`+property), "¤", "§")+`}}`) + `}}`
	}
	for name, schema := range map[string]string{
		"examples":    `{"examples":[` + list(200_000, "[0]") + `]}`,
		"enum":        `{"enum":[` + list(30_000, `"§"`) + `]}`,
		"huge enum":   `{"enum":[` + list(100_000, `1e§`) + `]}`,
		"long values": `{"enum":["` + strings.Repeat("a", 500_000) + `","` + strings.Repeat("a", 500_001) + `"]}`,
		"const":       `{"const":[` + list(400_000, "0") + `]}`,
		"schemas":     `{"anyOf":[` + list(40_000, `{"minLength":§}`) + `]}`,
		"properties":  objects(40, `{"type":"string"}`),
		"bounds":      objects(4, `{"minimum":-¶,"maximum":¤e15,"multipleOf":¶}`),
		"patterns":    objects(4, `{"pattern":"a.{¶}¤","maxLength":999}`),
		"classes":     objects(4, `{"pattern":"[^\\p{L}\\u{1§}\\u{2¤}]"}`),
		"one pattern": `{"pattern":"` + strings.Repeat("(a|.)", 10_000) + `"}`,
		"open":        `{"properties":{` + list(1000, `"§`+strings.Repeat("é", 20)+`":{}`) + `},"additionalProperties":true}`,
		"references":  `{"$ref":"#/$defs/0","$defs":{` + list(20_000, `"§":{"$ref":"#/$defs/¶"}`) + `}}`,
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := compile(schema, SchemaOptions{})
		runtime.ReadMemStats(&after)
		t.Logf("%s: %d KiB took %d MiB: %v", name, len(schema)>>10, (after.TotalAlloc-before.TotalAlloc)>>20, err)
		if err != nil && !errors.Is(err, errTooComplex) || after.TotalAlloc-before.TotalAlloc > uint64(fixed+10*len(schema)) {
			t.Errorf("%s is malformed, or took too much", name)
		}
	}
}
