package runner

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/weft/weft/internal/llm/reply"
)

func TestStopStringsDoNotDependOnHowTheTextIsCut(t *testing.T) {
	word := rapid.StringOfN(rapid.SampledFrom([]rune("abé")), 1, 4, -1)
	rapid.Check(t, func(t *rapid.T) {
		stops, pieces := rapid.SliceOfN(word, 0, 3).Draw(t, "stops"), rapid.SliceOfN(word, 0, 8).Draw(t, "pieces")
		text := strings.Join(pieces, "")
		want := text
		for end := len(text); end > 0; end-- {
			cut := end
			for _, stop := range stops {
				if strings.HasSuffix(text[:end], stop) {
					cut = min(cut, end-len(stop))
					want = text[:cut]
				}
			}
		}
		s, got := stopper{stops: stops}, ""
		for _, piece := range pieces {
			for _, d := range s.filter(answer(piece)) {
				got += d.Text
			}
		}
		if got += s.held; got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestStopStringsLeaveReasoningAndCallsAlone(t *testing.T) {
	deltas := []reply.Delta{
		{Kind: reply.Reasoning, Text: "END"}, {Kind: reply.Answer, Text: "EN"}, {Kind: reply.Call, Text: "END"}, {Kind: reply.Arguments, Text: "END"},
	}
	s := stopper{stops: []string{"END"}}
	got := s.filter(deltas)
	if !slices.Equal(got, deltas) {
		t.Fatalf("got %v", got)
	}
}
