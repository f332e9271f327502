package grammar

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestArgumentsComeInAnyOrderEachOnceAndAnAnswerKeepsTheSchemasOrder(t *testing.T) {
	const schema = `{"properties":{"path":{"type":"string"},"offset":{"type":"integer"},"limit":{"type":"integer"},
		"edits":{"items":{"properties":{"old":{},"new":{}},"required":["old","new"]}},"at":{"const":{"x":1,"y":2}},
		"env":{"properties":{"a":{}},"additionalProperties":true}},"required":["path"]}`
	arguments, answer := mustSchema(t, schema, SchemaOptions{Arguments: true}).Expr, mustCompile(t, schema)
	for text, want := range map[string][2]bool{
		`{"path": "a", "offset": 300, "limit": 20}`: {true, true},
		`{"path": "a", "limit": 20, "offset": 300}`: {true, false},
		`{"limit": 20, "path": "a"}`:                {true, false},
		`{"path":"a","edits":[{"new":1,"old":2}]}`:  {true, false},
		`{"path":"a","at":{"y":2,"x":1}}`:           {true, false},
		`{"path":"a","env":{"b":1,"a":1,"c":1}}`:    {true, false},
		`{"path":"a","env":{"b":{"b":1},"bb":"b"}}`: {true, true},
		`{"limit": 20, "offset": 300}`:              {},
		`{"path":"a","limit":1,"path":"a"}`:         {},
		`{"path":"a","edits":[{"new":1}]}`:          {},
		`{"path":"a","env":{"b":1,"c":1,"b":1}}`:    {},
		`{"path":"a",}`:                             {},
	} {
		if got := [2]bool{matches(arguments, text), matches(answer, text)}; got != want {
			t.Errorf("%s is taken as arguments and as an answer: %v, want %v", text, got, want)
		}
	}
}

func TestTheLargestObjectCanBeWrittenInAShuffledOrder(t *testing.T) {
	var properties, members []string
	for i := range maxProperties {
		properties, members = append(properties, fmt.Sprintf(`"field_%d":{"type":"null"}`, i)), append(members, fmt.Sprintf(`"field_%d": null`, i))
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	s := mustSchema(t, `{"properties":{`+strings.Join(properties, ",")+`}}`, SchemaOptions{Arguments: true})
	if m := after(t, New(largeVocabulary(), s.Expr), "{\n  "+strings.Join(members[:40], ",\n  ")+"}"); !m.Complete() {
		t.Error("the object is not complete")
	}
}

func TestEveryBranchOfALargeUnionCanBeWrittenOrTheReplyFails(t *testing.T) {
	union := func(branches int) *Expr {
		branch := `{"properties":{` + strings.ReplaceAll(list(30, `"f§":{}`), "f", "f§_") + `}}`
		return mustSchema(t, `{"anyOf":[`+list(branches, branch)+`]}`, SchemaOptions{Arguments: true}).Expr
	}
	if !matches(union(120), `{"f119_29":1,"f119_0":1}`) {
		t.Error("the last branch is lost")
	}
	if err := after(t, New(testVocabulary, union(300)), "{").Accept(byteToken('"')); !errors.Is(err, errTooAmbiguous) {
		t.Errorf("got %v", err)
	}
}

func TestAnEmptyListOfPropertiesClosesOnlyAToolsParameters(t *testing.T) {
	const empty = `{"type":"object","properties":{}}`
	arguments := SchemaOptions{Arguments: true}
	if matches(mustSchema(t, empty, arguments).Expr, `{"a":1}`) || !matches(mustSchema(t, `{"properties":{"data":`+empty+`}}`, arguments).Expr, `{"data":{"a":1}}`) {
		t.Error("got the wrong texts")
	}
}

func TestAModelCannotFinishARepeatedItem(t *testing.T) {
	e := mustCompile(t, `{"type":"array","uniqueItems":true}`)
	for text, want := range map[string]bool{
		`["a","ab","","a\"",1,12,[1,1],{"a":"a"}]`: true,
		`["a","b","a"]`: false, `["\"","\""]`: false, `[1.5,2,1.5]`: false, `[1,1 ]`: false,
	} {
		if matches(e, text) != want {
			t.Errorf("%s is taken: %v", text, !want)
		}
	}
	m := after(t, New(testVocabulary, e), `["aa","a`)
	for _, id := range tokensOf(m.Allowed()) {
		if strings.HasPrefix(testVocabulary.texts[id], `a"`) {
			t.Errorf("%q is allowed", testVocabulary.texts[id])
		}
	}
}

func TestLongLimitsOnPatternsStayWithinAMasksWork(t *testing.T) {
	for schema, text := range map[string]string{
		`{"format":"uri","minLength":1,"maxLength":2083}`:                 `"https://example.org/a?b"`,
		`{"format":"email"}`:                                              `"ada@example.org"`,
		`{"pattern":"^(?=.*[A-Z])(?=.*[a-z])(?=.*\\d)(?=.*\\W).{8,64}$"}`: `"abcD1!xyz"`,
	} {
		if m := after(t, New(largeVocabulary(), mustCompile(t, schema)), text); !m.Complete() {
			t.Errorf("%s does not take %s", schema, text)
		}
	}
}
