package generate

import (
	"reflect"
	"testing"
	"time"

	"github.com/weft/weft/internal/llm/arch"
)

func TestRepetitionGuessesFromTheLongestAndThenTheLatestRepeat(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "",
		"ab.ab":                  "",
		"abcd..abc":              "d..a",
		"abc1___abc2___.abc":     "2___",
		"xabc1___abc2___...xabc": "1___",
		"aaaa":                   "aaaa",
		"ababab":                 "abab",
	} {
		if got := string(repetition{}.Guess(t.Context(), []rune(text), 4)); got != want {
			t.Errorf("after %q it guesses %q, want %q", text, got, want)
		}
	}
}

func TestADraftModelSavesRunsAndChangesNoToken(t *testing.T) {
	r := tiny(t, arch.Limits{Picked: 5})
	request := Request{Prompt: prompt(60), MaxTokens: 40, IgnoreEnd: true}
	want := r.alone(request)
	r.runs = 0
	d := r.desk(1, EngineOptions{Guesses: 4, Guesser: tiny(t, arch.Limits{}).engine(EngineOptions{})})
	if s := d.answer(request); !reflect.DeepEqual(d.tokens[s], want) || r.runs > 12 || s.result.Accepted != 40-r.runs {
		t.Errorf("got %v in %d runs, with %+v", d.ids(s), r.runs, s.result)
	}
}

func TestGuessesThatCostMoreThanTheySaveAreRare(t *testing.T) {
	r := tiny(t, arch.Limits{Picked: 5})
	d := r.desk(1, EngineOptions{Guesses: 4, Guesser: tiny(t, arch.Limits{}).engine(EngineOptions{})})
	d.runTime, d.rowTime = 0, time.Second
	if s := d.answer(Request{Prompt: prompt(9), MaxTokens: 24, IgnoreEnd: true}); s.result.Guessed == 0 || s.result.Guessed > 12 {
		t.Errorf("made %d guesses", s.result.Guessed)
	}
}
