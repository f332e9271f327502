package grammar

import (
	"flag"
	"math/bits"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	m.Run()
}

const endToken = 0

// testVocabulary has an end token, a control token, every byte, and tokens that straddle JSON's parts.
var testVocabulary = func() *Vocabulary {
	texts := []string{"", ""}
	for b := range 256 {
		texts = append(texts, string([]byte{byte(b)}))
	}
	texts = append(texts, "a", "ab", "name", "é", "中文", "😀", "\xe4\xb8", "\xada", "12", "00", "-1", ".5", "true", "null", "  ", "\n  ",
		`{"`, `":`, `": "`, `", "`, `"}`, `"]`, `"},`, `}}`, `]}`, `[{`, `a"`, `\"`, `\n`, `\u`, `\ud83d`, `\ude00`, "<x>", "<x>a", "x>",
		strings.Repeat("a", maxPlainRunes), strings.Repeat("a", maxPlainRunes+1))
	return NewVocabulary(texts, []int32{endToken})
}()

func compile(schema string, opts SchemaOptions) (*Schema, error) {
	return NewCompiler().Compile([]byte(schema), opts)
}

func mustSchema(t rapid.TB, schema string, opts SchemaOptions) *Schema {
	t.Helper()
	s, err := compile(schema, opts)
	if err != nil {
		t.Fatalf("%.500s: %v", schema, err)
	}
	return s
}

func mustCompile(t rapid.TB, schema string) *Expr {
	t.Helper()
	return mustSchema(t, schema, SchemaOptions{}).Expr
}

func tokensOf(mask []uint32) (ids []int32) {
	for i, word := range mask {
		for ; word != 0; word &= word - 1 {
			ids = append(ids, int32(i*32+bits.TrailingZeros32(word)))
		}
	}
	return ids
}

// randomText takes any allowed token for a while, and then favours those that close something.
func randomText(g *Grammar, random *rand.Rand, maxTokens int) (text string, ended bool, err error) {
	m, texts := g.NewMatcher(), g.vocabulary.texts
	for n := range maxTokens {
		ids := tokensOf(m.Allowed())
		if random.IntN(40) < 4+n {
			closers := slices.DeleteFunc(slices.Clone(ids), func(id int32) bool {
				return id != endToken && !slices.Contains([]string{`"`, "]", "}", "n"}, texts[id])
			})
			if len(closers) > 0 && random.IntN(8) > 0 {
				ids = closers
			}
		}
		if len(ids) == 0 {
			return text, false, m.Accept(endToken)
		}
		id := ids[random.IntN(len(ids))]
		if err := m.Accept(id); err != nil || id == endToken {
			return text, true, err
		}
		text += texts[id]
	}
	return text, false, nil
}

type lookingAround struct{ *regexp2.Regexp }

func (re lookingAround) MatchString(text string) bool {
	found, _ := re.Regexp.MatchString(text)
	return found
}

// validator is an implementation of JSON Schema that shares nothing with this package.
func validator(schema string) (func(text string) error, error) {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		return nil, err
	}
	c := jsonschema.NewCompiler()
	c.AssertFormat()
	c.UseRegexpEngine(func(source string) (jsonschema.Regexp, error) {
		if !strings.Contains(source, "(?=") && !strings.Contains(source, "(?!") && !strings.Contains(source, "(?<!") {
			return regexp.Compile(source)
		}
		re, err := regexp2.Compile(source, regexp2.ECMAScript)
		return lookingAround{re}, err
	})
	c.UseLoader(jsonschema.SchemeURLLoader{})
	if err := c.AddResource("test:schema", document); err != nil {
		return nil, err
	}
	compiled, err := c.Compile("test:schema")
	return func(text string) error {
		instance, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return err
		}
		return compiled.Validate(instance)
	}, err
}

// matches reports whether a model may write text, a byte at a time, and end there.
func matches(e *Expr, text string) bool {
	m := New(testVocabulary, e).NewMatcher()
	for _, b := range []byte(text) {
		if m.Accept(byteToken(b)) != nil {
			return false
		}
	}
	return m.Complete()
}
