package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"
)

// In yes and no, § separates texts.
var examples = []struct{ schema, yes, no string }{
	{`{}`, `1§-0.5e+10§"a\u00e9\ud83d\ude00\/"§[[],{"a":{"b":null}}]`, "01§1.§\"\xff\"§\"\xed\xa0\x80\"§\"\n\"§" + `"\ud83d"§"\x"§[1,]§[1,  2]`},
	{`{"type":"object"}`, "{}§{\n  \"a\": [\n    1\n  ]\n}", `[]§{"a"}§{ }`},
	{`{"type":["string","null"],"minLength":2,"maxLength":3}`, `null§"中文"§"\n\ud83d\ude00a"`, `"a"§"abcd"§1`},
	{`{"type":"object","properties":{"b":{"type":"boolean"},"a":{"type":"integer"},"c":{}},"required":["a"]}`,
		`{"a":1}§{"b": true, "a": 1, "c": []}`, `{}§{"a":1,"b":true}§{"a":1,"d":1}§{"a":1.5}§{,"a":1}`},
	{`{"type":"object","properties":{"ab":{"const":1}},"additionalProperties":{"type":"string"}}`,
		`{}§{"a":"","abc":"","":""}§{"ab":1,"x\n":""}`, `{"ab":""}§{"a\u0062":""}§{"x":1}`},
	{`{"type":"object","required":["k"],"additionalProperties":{"type":"null"}}`, `{"k":null,"j":null}`, `{}§{"k":1}`},
	{`{"enum":["a","ab",1,12,null,{"k":[1,"\""]}]}`, `"a"§"ab"§1§12§null§{"k": [1, "\""]}`, `"b"§2§123`},
	{`{"enum":["a","abc",1,5,true],"type":["string","integer"],"maxLength":2,"exclusiveMaximum":5}`, `"a"§1`, `"abc"§5§true`},
	{`{"type":"array","items":{"type":"integer"},"minItems":2,"maxItems":3}`, `[1,2]§[1, 2, 3]`, `[]§[1]§[1,2,3,4]`},
	{`{"type":"array","maxItems":0}`, `[]`, `[1]`},
	{`{"type":"array","prefixItems":[{"const":1},{"const":2}],"items":false,"minItems":1}`, `[1]§[1,2]`, `[]§[2]§[1,2,3]`},
	{`{"type":"number","exclusiveMinimum":0,"maximum":1}`, `1§1.0§0.5§0.000000001`, `0§0.0§1.01§-0.5§2§1.`},
	{`{"type":"number","minimum":-2.5,"maximum":1.7976931348623157e308}`, `-2.5§-2§-0.1§0§123456.75`, `-2.51§-3`},
	{`{"type":"integer","minimum":1}`, `1§18446744073709551615`, `0§-1§01§1.5`},
	{`{"type":"number"}`, `1234567890123456789012§0.12345678901234567890123§5e-324`, `1e§-`},
	{`{"type":"number","exclusiveMinimum":0}`, `1e-7§2.5E+30§0.000000000000000000001`, `0e1§-1e-7`},
	{`{"type":"number","minimum":0.001,"maximum":250}`, `1e-3§2.5e2§9.9e+01§0.123456789012`, `9e-4§2.51e2§1e3`},
	{`{"type":"number","minimum":0,"maximum":1}`, `1e-7§1.5e-1`, `8e-1§1e1`},
	{`{"type":"integer","multipleOf":7,"minimum":-20}`, `0§-14§700000000000000000007`, `-21§8`},
	{`{"type":"integer","multipleOf":1000,"minimum":0,"maximum":9999999999999999}`, `0§25000`, `2500§-1000`},
	{`{"type":"number","multipleOf":0.25}`, `0.5§-1.75§3§2.500`, `0.1§0.251`},
	{`{"type":"string","pattern":"^[a-z]+(-[a-z]+)*$","minLength":3,"maxLength":4}`, `"a-b"§"abcd"`, `"ab"§"abc-"§"ab-cd"`},
	{`{"type":"string","pattern":"^(?=.*[A-Z])(?=.*\\d)(?!.*_).{3,}$"}`, `"aB1"§"1\"éZ"`, `"ab1"§"aBc"§"B1"§"aB1_"`},
	{`{"type":"string","pattern":"^((?!ab)[a-c])+(?<!c)$"}`, `"bacba"`, `"cab"§"ac"`},
	{`{"type":"string","pattern":"^.{0,2}\\bcat\\b.?$"}`, `"cat"§"a cat."`, `"cats"§"scat"`},
	{`{"type":"string","format":"email","pattern":"\\.org$","maxLength":9}`, `"a@b.org"`, `"a@b.com"§"ab.org"§"abcd@b.org"`},
	{`{"type":"string","format":"colour"}`, `"red"§""`, `1`},
	{`{"type":"string","format":"uri"}`, `"http://127.0.0.1:11434/a"§"file:///a"§"urn:a:b"§"https://u:p@[::1]/?a#b"`, `"a b"§"/a"§"http://a/%"`},
	{`{"type":"string","format":"ipv6"}`, `"::"§"1:2:3:4:5::6"§"::ffff:10.0.0.1"§"1:2:3:4:5:6:7::"`, `"1::2::3"§"1:2:3:4:5:6:7"`},
	{`{"type":"string","format":"hostname"}`, `"xn--bcher-kva.a-rather-long-label-of-a-host.a.b.c.d.example"`, `"-a"§"a..b"`},
	{`{"type":"array","items":{"enum":["a","b",1]},"uniqueItems":true,"minItems":2}`, `["b","a"]§[1, "a", "b"]`, `["a"]§["a","a"]§["a","b",1,1]`},
	{`{"type":"array","items":{"type":"integer","minimum":-1,"maximum":3},"uniqueItems":true}`, `[3,-1,0]`, `[1,2,1]§[4]`},
	{`{"type":"array","contains":{"const":1},"items":{"type":"integer"}}`, `[1]§[2,1,3]`, `[]§[2,3]`},
	{`{"type":"object","propertyNames":{"enum":["a","b"]},"additionalProperties":{"type":"null"}}`, `{"b":null,"a":null}`, `{"c":null}§{"a":null,"a":null}`},
	{`{"type":"object","propertyNames":{"pattern":"^k"},"maxProperties":2}`, `{"k":1,"k2":1}`, `{"j":1}§{"k":1,"k2":1,"k3":1}§{"k":1,"k":2}`},
	{`{"type":"object","properties":{"a":{},"b":{},"c":{}},"required":["c"],"minProperties":2,"maxProperties":2}`, `{"a":1,"c":1}§{"b":1,"c":1}`, `{"c":1}§{"a":1,"b":1,"c":1}`},
	{`{"type":"object","patternProperties":{"^x":{"type":"integer"},"^.?y$":{"minimum":5}}}`, `{"xa":1,"ay":"","xy":5}`, `{"xa":""}§{"xy":1}§{"a":1}`},
	{`{"type":"object","properties":{"a":{"not":{}},"b":{"type":"string","not":{"enum":["no"]}}}}`, `{"b":"n"}§{"b":"not"}`, `{"a":1}§{"b":"no"}`},
	{`{"type":"object","properties":{"a":{},"b":{}},"oneOf":[{"required":["a"]},{"required":["b"]}]}`, `{"a":1}§{"b":1}`, `{}§{"a":1,"b":1}`},
	{`{"type":"object","properties":{"a":{},"b":{}},"dependentRequired":{"a":["b"]}}`, `{}§{"b":1}§{"a":1,"b":1}`, `{"a":1}`},
	{`{"type":"object","properties":{"k":{"type":"boolean"},"n":{}},"required":["k"],"if":{"properties":{"k":{"const":true}}},"then":{"required":["n"]}}`,
		`{"k":false}§{"k":true,"n":1}`, `{"k":true}`},
	{`{"discriminator":{"propertyName":"k"},"type":"object","oneOf":[{"properties":{"k":{"const":"a"}}},{"properties":{"k":{"const":"b"}}}]}`, `{"k":"b"}`, `{}`},
	{`{"$ref":"#leaf","$defs":{"l":{"$anchor":"leaf","type":"null"}}}`, `null`, `1`},
	{`{"type":"string","pattern":"^[A-Z]{2}-\\d+$"}`, `"AB-1"`, `"AB-"§"xAB-1"`},
	{`{"type":"string","pattern":"^a|b$"}`, `"axx"§"xxb"`, `"xax"§"ba"`},
	{`{"type":"string","pattern":"^(?i)[^a\\n]\\p{Greek}k.$"}`, `"\"λK\\"§"😀Ωk\t"`, `"aλk."§"xxk."`},
	{`{"type":"string","pattern":"^x[a-z]+$","minLength":3,"maxLength":4}`, `"xab"§"xabc"`, `"xa"§"xabcd"`},
	{`{"type":"string","format":"date"}`, `"2024-02-29"§"2000-02-29"§"1999-12-31"`, `"2023-02-29"§"1900-02-29"§"2024-04-31"`},
	{`{"$ref":"#/$defs/a~1b","$defs":{"a/b":{"type":"object","properties":{"next":{"anyOf":[{"$ref":"#"},{"type":"null"}]}},"required":["next"]}}}`,
		`{"next":{"next":{"next":null}}}`, `{"next":{}}`},
	{`{"type":"object","properties":{"loop":{"$ref":"#/$defs/l"}},"$defs":{"l":{"type":"array","minItems":1,"items":{"$ref":"#/$defs/l"}}}}`, `{}`, `{"loop":[]}`},
	{`{"allOf":[{"type":"object","properties":{"a":{"minimum":1}}},{"properties":{"a":{"type":"integer"},"b":{"const":0}},"required":["b"]}]}`,
		`{"a":1,"b":0}`, `{"a":0,"b":0}§{"a":"","b":0}§{"a":1}`},
	{`{"type":"object","required":["k"],"oneOf":[{"properties":{"k":{"const":"a"},"x":{}}},{"properties":{"k":{"const":"b"}}}]}`,
		`{"k":"a","x":1}§{"k":"b"}`, `{"k":"b","x":1}§{}`},
}

func TestSchemasTakeWhatFitsAndNothingElse(t *testing.T) {
	for _, c := range examples {
		s := mustSchema(t, c.schema, SchemaOptions{})
		for want, texts := range map[bool]string{true: c.yes, false: c.no} {
			for text := range strings.SplitSeq(texts, "§") {
				if err := s.Check(text); want && err != nil {
					t.Errorf("%s: %q: %v", c.schema, text, err)
				}
				if matches(s.Expr, text) != want {
					t.Errorf("%s: %q is taken: %v", c.schema, text, !want)
				}
			}
		}
	}
}

func checkWalks(t rapid.TB, schema string, e *Expr, seed uint64, walks int) {
	t.Helper()
	validate, err := validator(schema)
	if err != nil {
		t.Fatal(err)
	}
	g, random := New(testVocabulary, e), rand.New(rand.NewPCG(seed, 0))
	for range walks {
		text, ended, err := randomText(g, random, 20000)
		if err == nil {
			err = validate(text)
		}
		if err != nil || !ended || !utf8.ValidString(text) {
			t.Fatalf("%s gave %q, ended %v: %v", schema, text, ended, err)
		}
	}
}

func TestRandomWalksThroughTheExamplesAndFormatsAreValid(t *testing.T) {
	for _, c := range examples {
		checkWalks(t, c.schema, mustCompile(t, c.schema), 1, 20)
	}
	for name := range formats {
		schema := fmt.Sprintf(`{"type":"string","format":%q}`, name)
		checkWalks(t, schema, mustCompile(t, schema), 1, 50)
	}
}

// randomSchema mixes keywords freely, so many of its schemas have no value or are refused.
func randomSchema(t *rapid.T, depth int) string {
	pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "") }
	count := func() string { return pick("0", "1", "2", "3", "40") }
	number := func() string { return pick("0", "1", "-1", "7", "0.25", "-10.5", "120", "1e3") }
	inner := func() string {
		if depth == 0 {
			return pick("true", "false", `{"type":"integer"}`, `{"type":"string"}`, `{"const":"a"}`)
		}
		return randomSchema(t, depth-1)
	}
	below := func() string {
		if pick("", "", "", "loop") != "" {
			return `{"$ref":"#"}`
		}
		return inner()
	}
	keywords := map[string]func() string{
		"type": func() string {
			return pick(`"object"`, `"array"`, `"string"`, `"number"`, `"integer"`, `["boolean","null"]`, `["object","integer"]`)
		},
		"enum":  func() string { return pick(`[1,"a",null]`, `["ab","é\n",0.25,7.0]`, `[[1],{"a":1},"a"]`) },
		"const": func() string { return pick(`1`, `"a"`, `7`) },
		"pattern": func() string {
			return pick(`"^a*$"`, `"b"`, `"^(ab|[^a-y])+$"`, `"^\\d{2,3}"`, `"^(?!a)[a-c]*(?<!b)$"`)
		},
		"required":  func() string { return pick(`["a"]`, `["ab","c"]`) },
		"minLength": count, "maxLength": count, "maxItems": count,
		"minItems": func() string { return pick("1", "2") },
		"minimum":  number, "maximum": number, "exclusiveMinimum": number, "exclusiveMaximum": number,
		"items": below, "additionalProperties": below,
		"properties":  func() string { return `{"a":` + below() + `,"` + pick("ab", "é", `\"`) + `":` + inner() + `}` },
		"prefixItems": func() string { return "[" + inner() + "," + inner() + "]" },
	}
	maps.Copy(keywords, map[string]func() string{
		"not": inner, "if": inner, "then": inner, "else": inner, "contains": inner, "propertyNames": inner,
		"unevaluatedProperties": inner, "unevaluatedItems": inner,
		"maxProperties": count, "maxContains": count, "minProperties": keywords["minItems"], "minContains": keywords["minItems"],
		"uniqueItems":       func() string { return "true" },
		"multipleOf":        func() string { return pick("2", "0.5", "7") },
		"patternProperties": func() string { return `{"^a":` + inner() + `,"b":` + inner() + `}` },
		"dependentRequired": func() string { return `{"a":["ab"]}` },
		"dependentSchemas":  func() string { return `{"a":` + inner() + `}` },
	})
	for _, name := range []string{"anyOf", "oneOf", "allOf"} {
		keywords[name] = keywords["prefixItems"]
	}
	names := rapid.SliceOfNDistinct(rapid.SampledFrom(slices.Sorted(maps.Keys(keywords))), 0, 5, rapid.ID).Draw(t, "keywords")
	if !slices.Contains(names, "type") && pick("", "typed", "typed") != "" {
		names = append(names, "type")
	}
	for i, name := range names {
		names[i] = strconv.Quote(name) + ":" + keywords[name]()
	}
	return "{" + strings.Join(names, ",") + "}"
}

// partlyHeld finds the keywords that the grammar may leave to the check.
var partlyHeld = regexp.MustCompile(`"(not|if|oneOf|contains|uniqueItems|unevaluated\w+|minProperties)"|(multipleOf.*){2}`)

// The texts come from the schema's own grammar and from another schema's, so some are valid and some are not.
func TestTheCheckAgreesWithAnotherValidatorAndTheGrammarHasNoDeadEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		schema, random := randomSchema(t, 2), rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		s, err := compile(schema, SchemaOptions{})
		if err != nil {
			t.Skip(err)
		}
		validate, err := validator(schema)
		if err != nil {
			t.Fatal(err)
		}
		sources := []*Expr{s.Expr, anyValue}
		if other, err := compile(randomSchema(t, 1), SchemaOptions{Arguments: rapid.Bool().Draw(t, "arguments")}); err == nil {
			sources[1] = other.Expr
		}
		held := !partlyHeld.MatchString(schema)
		for _, e := range sources {
			g := New(testVocabulary, e)
			for range 10 {
				text, ended, err := randomText(g, random, 2000)
				if err != nil {
					t.Fatalf("%s gave %q: %v", schema, text, err)
				}
				if !ended || repeatedKey(gjson.Parse(text)).Exists() {
					continue // validators may read a repeated key either way
				}
				if got, want := s.Check(text), validate(text); (got == nil) != (want == nil) || want != nil && held && e == s.Expr {
					t.Fatalf("%s on %s: got %v, want %v", schema, text, got, want)
				}
			}
		}
	})
}

func TestBoundsAreExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lo := rapid.IntRange(-1200, 1200).Draw(t, "lo")
		hi := rapid.IntRange(lo, 1200).Draw(t, "hi")
		hundredths := func(n int) string { return strconv.FormatFloat(float64(n)/100, 'f', -1, 64) }
		for kind, spell := range map[string]func(int) string{"integer": strconv.Itoa, "number": hundredths} {
			var a automaton
			start := a.start(mustCompile(t, fmt.Sprintf(`{"type":%q,"minimum":%s,"maximum":%s}`, kind, spell(lo), spell(hi))))
			for n := -1300; n <= 1300; n++ {
				s := start
				for _, b := range []byte(spell(n)) {
					s = a.step(s, b)
				}
				if s.complete != (lo <= n && n <= hi) {
					t.Fatalf("%s is taken: %v", spell(n), s.complete)
				}
			}
		}
	})
}

func TestAMalformedOrHugeSchemaIsRefusedByName(t *testing.T) {
	product := `{"anyOf":[{"minLength":1},{"minLength":2}]}`
	for schema, want := range map[string]string{
		`{"properties":{"a":{"pattern":"("}}}`:       `"pattern" at #/properties/a is not valid`,
		`{"multipleOf":0}`:                           `"multipleOf" at # is`,
		`{"not":{}}`:                                 "no value fits",
		`{"$ref":"file:///schema.json"}`:             "not a place in this schema",
		`{"$ref":"other.json"}`:                      `"$ref"`,
		`{"type":"text"}`:                            `"type"`,
		`{"minLength":-1}`:                           `"minLength"`,
		`{"maxItems":"3"}`:                           `"maxItems"`,
		`{"items":{},"items":{}}`:                    "#/items is given twice",
		`{"properties":{"a":1}}`:                     "#/properties/a must be a schema",
		`{"minimum":1e999999999}`:                    "#/minimum is too long",
		`{"type":"integer","minimum":2,"maximum":1}`: "no value fits",
		`{"type":"object","properties":{"a":{"$ref":"#"}},"required":["a"]}`: "no value fits",
		`{"oneOf":[` + strings.Repeat("false,", 150000) + `false]}`:          "too complex",
		`{`: "not valid JSON",
		strings.Repeat(`{"items":`, 65) + "{}" + strings.Repeat("}", 65): "nested more than 64",
		`"` + strings.Repeat("a", maxSchemaBytes) + `"`:                  "the limit is",
		`{"allOf":[` + strings.Repeat(product+",", 40) + `{}]}`:          "too complex",
	} {
		if _, err := compile(schema, SchemaOptions{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s gave %v, want %s", schema, err, want)
		}
	}
}

func TestALenientSchemaEnforcesTheRest(t *testing.T) {
	e := mustSchema(t, `{"properties":{"a":{"type":"string","required":true,"pattern":"(","maxLength":1}}}`, SchemaOptions{Lenient: true, Arguments: true}).Expr
	if !matches(e, `{"a":"x"}`) || matches(e, `{"a":"xx"}`) || matches(e, `1`) {
		t.Error("got the wrong texts")
	}
}

func FuzzAnySchemaIsRefusedOrGivesJSON(f *testing.F) {
	for _, c := range examples {
		f.Add(c.schema)
	}
	f.Fuzz(func(t *testing.T, schema string) {
		_, _ = compile(schema, SchemaOptions{Lenient: true}) // checked only for panics
		s, err := compile(schema, SchemaOptions{})
		if err != nil {
			return
		}
		text, ended, err := randomText(New(testVocabulary, s.Expr), rand.New(rand.NewPCG(1, 1)), 200)
		_ = s.Check(text) // checked only for panics
		if errors.Is(err, errTooAmbiguous) {
			return
		}
		if err != nil || ended && (!json.Valid([]byte(text)) || !utf8.ValidString(text)) {
			t.Errorf("%s gave %q, %v", schema, text, err)
		}
	})
}
