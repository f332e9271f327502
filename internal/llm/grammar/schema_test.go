package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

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
	{`{"type":"integer","minimum":1}`, `1§999999999999999999`, `0§-1§9999999999999999999`},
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
		e := mustCompile(t, c.schema)
		for want, texts := range map[bool]string{true: c.yes, false: c.no} {
			for text := range strings.SplitSeq(texts, "§") {
				if matches(e, text) != want {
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
		"enum":      func() string { return pick(`[1,"a",null]`, `["ab","é\n",0.25,7.0]`, `[[1],{"a":1},"a"]`) },
		"const":     func() string { return pick(`1`, `"a"`, `7`) },
		"pattern":   func() string { return pick(`"^a*$"`, `"b"`, `"^(ab|[^a-y])+$"`, `"^\\d{2,3}"`) },
		"required":  func() string { return pick(`["a"]`, `["ab","c"]`) },
		"minLength": count, "maxLength": count, "maxItems": count,
		"minItems": func() string { return pick("1", "2") },
		"minimum":  number, "maximum": number, "exclusiveMinimum": number, "exclusiveMaximum": number,
		"items": below, "additionalProperties": below,
		"properties":  func() string { return `{"a":` + below() + `,"` + pick("ab", "é", `\"`) + `":` + inner() + `}` },
		"prefixItems": func() string { return "[" + inner() + "," + inner() + "]" },
	}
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

func TestRandomWalksThroughRandomSchemasAreValid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		schema := randomSchema(t, 2)
		e, err := Schema([]byte(schema), SchemaOptions{})
		if err != nil {
			t.Skip(err)
		}
		checkWalks(t, schema, e, rapid.Uint64().Draw(t, "seed"), 20)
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

func TestWhatCannotBeEnforcedIsRefusedByName(t *testing.T) {
	product := `{"anyOf":[{"minLength":1},{"minLength":2}]}`
	for schema, want := range map[string]string{
		`{"properties":{"a":{"not":{}}}}`:                  `"not" at #/properties/a cannot be enforced`,
		`{"uniqueItems":true}`:                             `"uniqueItems"`,
		`{"multipleOf":3}`:                                 `"multipleOf"`,
		`{"pattern":"(?=a)"}`:                              `"pattern"`,
		`{"pattern":"a\\b"}`:                               `"pattern"`,
		`{"pattern":"^a+b+$","maxLength":5}`:               `maxLength`,
		`{"format":"colour"}`:                              `"format"`,
		`{"oneOf":[{"type":"integer"},{"type":"number"}]}`: `"oneOf"`,
		`{"$ref":"other.json"}`:                            `"$ref"`,
		`{"type":"text"}`:                                  `"type"`,
		`{"minLength":-1}`:                                 `"minLength"`,
		`{"maxItems":"3"}`:                                 `"maxItems"`,
		`{"items":{},"items":{}}`:                          "#/items is given twice",
		`{"properties":{"a":1}}`:                           "#/properties/a must be a schema",
		`{"minimum":1e999999999}`:                          "#/minimum is too long",
		`{"type":"integer","minimum":2,"maximum":1}`:       "no value fits",
		`{"type":"object","properties":{"a":{"$ref":"#"}},"required":["a"]}`:      "no value fits",
		`{"oneOf":[` + strings.Repeat("false,", 50000) + `false]}`:                "too complex",
		`{"pattern":".*a.{0,900}b","const":"` + strings.Repeat("a", 50000) + `"}`: "too complex",
		`{`: "not valid JSON",
		strings.Repeat(`{"items":`, 65) + "{}" + strings.Repeat("}", 65): "nested more than 64",
		`"` + strings.Repeat("a", maxSchemaBytes) + `"`:                  "the limit is",
		`{"allOf":[` + strings.Repeat(product+",", 40) + `{}]}`:          "too complex",
	} {
		if _, err := Schema([]byte(schema), SchemaOptions{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s gave %v, want %s", schema, err, want)
		}
	}
}

func TestALenientSchemaEnforcesTheRest(t *testing.T) {
	e, err := Schema([]byte(`{"properties":{"a":{"type":"string","format":"colour","not":{},"maxLength":1}}}`), SchemaOptions{Lenient: true, ObjectsOnly: true})
	if err != nil || !matches(e, `{"a":"x"}`) || matches(e, `{"a":"xx"}`) || matches(e, `1`) {
		t.Errorf("got the wrong texts, or %v", err)
	}
}

func FuzzAnySchemaIsRefusedOrGivesJSON(f *testing.F) {
	for _, c := range examples {
		f.Add(c.schema)
	}
	f.Fuzz(func(t *testing.T, schema string) {
		_, _ = Schema([]byte(schema), SchemaOptions{Lenient: true}) // checked only for panics
		e, err := Schema([]byte(schema), SchemaOptions{})
		if err != nil {
			return
		}
		text, ended, err := randomText(New(testVocabulary, e), rand.New(rand.NewPCG(1, 1)), 200)
		if errors.Is(err, errTooAmbiguous) {
			return
		}
		if err != nil || ended && (!json.Valid([]byte(text)) || !utf8.ValidString(text)) {
			t.Errorf("%s gave %q, %v", schema, text, err)
		}
	})
}
