package grammar

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
)

func byteToken(b byte) int32 { return 2 + int32(b) }

func after(t *testing.T, g *Grammar, text string) *Matcher {
	t.Helper()
	m := g.NewMatcher()
	for _, b := range []byte(text) {
		if err := m.Accept(byteToken(b)); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
	}
	return m
}

func TestMasksEqualTryingEveryToken(t *testing.T) {
	exprs := []*Expr{Scan{First: map[string]*Expr{"a<": minus}, Anywhere: map[string]*Expr{"<x>": mustCompile(t, `{"type":"object"}`)}}.Expr(), mustCompile(t, `{"anyOf":[{"type":"string","maxLength":1},{"const":"name"},{"type":"string","minLength":2,"maxLength":35}]}`)}
	for _, c := range examples {
		exprs = append(exprs, mustCompile(t, c.schema))
	}
	tags := Tags{Open: func(key *Expr) *Expr { return Sequence(key, Text("=")) }, End: "<x>", Close: func(*Expr) *Expr { return empty }}
	inTags := SchemaOptions{Arguments: true, Notation: &Notation{Strings: []Tags{tags}, Value: tags, Between: minus}}
	for _, text := range []string{`{"type":"string"}`, `{"type":"string","minLength":2,"maxLength":70}`} {
		exprs = append(exprs, mustSchema(t, `{"required":["a","b"],"properties":{"a":`+text+`,"b":{"const":1}}}`, inTags).Expr)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for _, e := range exprs {
		g := New(testVocabulary, e)
		for m, n := g.NewMatcher(), 0; n < 200; n++ {
			var want []int32
			for id, text := range testVocabulary.texts {
				s := m.state
				for _, b := range []byte(text) {
					s = g.automaton.step(s, b)
				}
				if s != dead && text != "" || id == endToken && m.Complete() {
					want = append(want, int32(id))
				}
			}
			if got := tokensOf(m.stateMask()); !slices.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
			want = tokensOf(m.Allowed())
			if id := want[random.IntN(len(want))]; id == endToken {
				m = g.NewMatcher()
			} else if err := m.Accept(id); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestATokenThatIsNotAllowedChangesNothing(t *testing.T) {
	m := after(t, New(testVocabulary, Text("ab")), "a")
	for _, id := range []int32{-1, endToken, 1, byteToken('a'), 1 << 30} {
		if m.Accept(id) == nil {
			t.Errorf("token %d was accepted", id)
		}
	}
	if err := m.Accept(byteToken('b')); err != nil || !slices.Equal(tokensOf(m.Allowed()), []int32{endToken}) {
		t.Errorf("got %v and %v", err, tokensOf(m.Allowed()))
	}
}

func TestFreeTextHasNoMaskUntilItsMarker(t *testing.T) {
	g := New(testVocabulary, Scan{Anywhere: map[string]*Expr{"<tool>": Text("1")}, Free: true}.Expr())
	if mask := after(t, g, "a<to<tool b").Allowed(); mask != nil || g.spent > 0 {
		t.Errorf("got %v, after masks of %d bytes", tokensOf(mask), g.spent)
	}
	if m := g.NewMatcher(); !m.Skip("<tool>2<tool>") || m.Complete() || !m.Skip("1") || !m.Complete() {
		t.Error("a token that finishes a mark and goes on wrongly does not stay text")
	}
	if got := tokensOf(after(t, g, "a<<tool>").Allowed()); !slices.Equal(got, []int32{byteToken('1')}) {
		t.Errorf("got %v", got)
	}
}

func TestAScanEndsAtTheFirstMarkThatCounts(t *testing.T) {
	e := Scan{First: map[string]*Expr{"ab": Text("1")}, Anywhere: map[string]*Expr{"aac": After("aac", Text("aac2"))}, Free: true}.Expr()
	for text, want := range map[string]bool{"": true, "a": true, "adx": true, "xab": true, "ab1": true, "aaac2": true, "ab": false, "xaac": false, "aac1": false} {
		if matches(e, text) != want {
			t.Errorf("%q is taken: %v", text, !want)
		}
	}
}

func TestAVocabularyThatCannotSpellTheTextSaysSo(t *testing.T) {
	m := New(NewVocabulary([]string{"", "a"}, []int32{endToken}), Text("b")).NewMatcher()
	if mask, err := m.Allowed(), m.Accept(1); mask != nil || !errors.Is(err, errNoToken) {
		t.Errorf("got %v, %v", mask, err)
	}
}

func TestAnExplosivePatternFailsQuickly(t *testing.T) {
	e := mustCompile(t, `{"type":"string","pattern":"^(.*[a-m].{0,200}|.*[g-t].{0,200}|.*[aeiou].{0,200})$"}`)
	m := after(t, New(largeVocabulary(), e), "")
	if err := m.Accept(byteToken('"')); err != nil {
		t.Fatal(err)
	}
	if err := m.Accept(byteToken('a')); !errors.Is(err, errTooAmbiguous) {
		t.Errorf("got %v", err)
	}
}

func TestMatchersShareAGrammarThatForgets(t *testing.T) {
	const length = 3000
	g := New(testVocabulary, mustCompile(t, `{"type":"string","minLength":3000,"maxLength":3000}`))
	var group sync.WaitGroup
	for range 2 {
		group.Go(func() {
			m := g.NewMatcher()
			for _, b := range []byte(`"` + strings.Repeat("a", length) + `"`) {
				if err := m.Accept(byteToken(b)); err != nil {
					t.Error(err)
					return
				}
			}
			if !m.Complete() {
				t.Error("the string is not complete")
			}
		})
	}
	group.Wait()
	if states := len(g.automaton.states); states*2048 > maxCacheBytes {
		t.Errorf("%d states are kept", states)
	}
}

// largeVocabulary has 150,000 tokens: testVocabulary's, and random words, of which one in twenty has punctuation.
var largeVocabulary = sync.OnceValue(func() *Vocabulary {
	texts, random := slices.Clone(testVocabulary.texts), rand.New(rand.NewPCG(1, 1))
	for len(texts) < 150_000 {
		alphabet := []rune("abcdefghijklmnopqrstuvwxyz _é中")
		if random.IntN(20) == 0 {
			alphabet = []rune("\"\\<[]{}:,\n ab")
		}
		word := make([]rune, 2+random.IntN(8))
		for i := range word {
			word[i] = alphabet[random.IntN(len(alphabet))]
		}
		texts = append(texts, string(word))
	}
	return NewVocabulary(texts, []int32{endToken})
})

func BenchmarkVocabulary(b *testing.B) {
	v := largeVocabulary()
	for b.Loop() {
		NewVocabulary(v.texts, v.ends)
	}
}

// BenchmarkMasks takes a byte for a token, so it meets more states than a model would.
func BenchmarkMasks(b *testing.B) {
	const text = `{"name": "Ada Lovelace", "born": 1815, "tags": ["mathematics", "computing"], "note": "Wrote the first published program."}`
	e := mustCompile(b, `{"type":"object","properties":{"name":{"type":"string"},"born":{"type":"integer","minimum":0},
		"tags":{"type":"array","items":{"type":"string"}},"note":{"type":"string","maxLength":50}},"required":["name","born"]}`)
	warm := New(largeVocabulary(), e)
	for name, grammar := range map[string]func() *Grammar{
		"cold": func() *Grammar { return New(largeVocabulary(), e) },
		"warm": func() *Grammar { return warm },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				m := grammar().NewMatcher()
				for _, c := range []byte(text) {
					if m.Allowed() == nil || m.Accept(byteToken(c)) != nil {
						b.Fatal("the text does not fit")
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(text)), "ns/token")
		})
	}
}
