package sample

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

func logSumExp(logits []float32) float64 {
	var total float64
	for _, logit := range logits {
		total += math.Exp(float64(logit))
	}
	return math.Log(total)
}

// head gives what a graph would for tokens with these odds.
func head(s Options, odds []float64) nn.Prediction {
	var logits, bestLogits []float32
	var all []candidate
	for id, o := range odds {
		logits = append(logits, float32(math.Log(o)+3))
		all = append(all, candidate{int32(id), logits[id]})
	}
	var best []int32
	for _, c := range slices.SortedFunc(slices.Values(all), bestFirst)[:min(nn.Candidates, len(all))] {
		best, bestLogits = append(best, c.id), append(bestLogits, c.logit)
	}
	p := nn.Prediction{Candidates: graph.Ints(best).Bytes, CandidateLogits: graph.Floats(bestLogits).Bytes, LogTotal: logSumExp(logits)}
	if s.NeedsAllLogits() {
		p.Logits = graph.Floats(logits).Bytes
	}
	return p
}

func shares(t *testing.T, s Options, odds []float64) []float64 {
	t.Helper()
	const draws = 10000
	outputs, sampler, got := head(s, odds), Sampler{Options: s}, make([]float64, len(odds))
	for position := range draws {
		token, err := sampler.Choose(outputs, position, 0)
		if err != nil {
			t.Fatal(err)
		}
		got[token.ID] += 1.0 / draws
	}
	return got
}

func TestTokensAreDrawnInTheFilteredProportions(t *testing.T) {
	for s, want := range map[*Options][]float64{
		{}:                                   {0, 1, 0, 0},
		{Temperature: 1e-300}:                {0, 1, 0, 0},
		{Temperature: 1}:                     {0.1, 0.4, 0.2, 0.3},
		{Temperature: 1, TopK: 40, TopP: 1}:  {0.1, 0.4, 0.2, 0.3},
		{Temperature: 1, TopK: math.MaxInt}:  {0.1, 0.4, 0.2, 0.3},
		{Temperature: 0.5}:                   {1. / 30, 16. / 30, 4. / 30, 9. / 30},
		{Temperature: 1, TopK: 2}:            {0, 4. / 7, 0, 3. / 7},
		{Temperature: 1, TopP: 0.75}:         {0, 4. / 9, 2. / 9, 3. / 9},
		{Temperature: 1, TopP: 1e-9}:         {0, 1, 0, 0},
		{Temperature: 1, TopK: 3, TopP: .75}: {0, 4. / 7, 0, 3. / 7},
		{Temperature: 1, MinP: 0.4}:          {0, 4. / 9, 2. / 9, 3. / 9},
		{Temperature: 1, TopK: 4, MinP: 1}:   {0, 1, 0, 0},
		{Temperature: 0.5, MinP: 0.6}:        {0, 16. / 25, 0, 9. / 25},
	} {
		got := shares(t, *s, []float64{1, 4, 2, 3})
		if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 0.02 && (a == 0) == (b == 0) }) {
			t.Errorf("%+v draws %.3f, want %.3f", s, got, want)
		}
	}
}

func TestTopKBeyondTheCandidatesIsExact(t *testing.T) {
	odds := make([]float64, 300)
	for id := range odds {
		odds[id] = float64(1000 + id*7%300)
	}
	for _, k := range []int{nn.Candidates, nn.Candidates + 1, 100} {
		for id, share := range shares(t, Options{Temperature: 1, TopK: k}, odds) {
			if want := odds[id] >= float64(1300-k); (share > 0) != want {
				t.Fatalf("with top-k %d, token %d has the share %g", k, id, share)
			}
		}
	}
}

func TestNoiseDependsOnTheSeedAndThePosition(t *testing.T) {
	if draws := map[float64]bool{uniform(1, 2): true, uniform(2, 1): true, uniform(1, 1): true, uniform(2, 2): true}; len(draws) != 4 {
		t.Errorf("got the draws %v", draws)
	}
}

func TestLogitsThatAreNotNumbersAreAnError(t *testing.T) {
	for _, s := range []Options{{}, {Temperature: 1}} {
		if _, err := (&Sampler{Options: s}).Choose(head(s, []float64{1, math.NaN()}), 0, 0); !errors.Is(err, ErrNotFinite) {
			t.Errorf("%+v gave the error %v", s, err)
		}
	}
}

func TestAModelsSuggestionsReplaceOnlyTheirOwnDefaults(t *testing.T) {
	got := Defaults(modelfile.Sampling{Temperature: new(0.0), TopK: new(20)})
	if want := (Options{TopK: 20, TopP: 0.95, MinP: 0.05}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAModelsRepetitionPenaltyCoversTheWindowThatItsFileMeans(t *testing.T) {
	text := make([]int32, 100)
	for i := range text {
		text[i] = int32(i)
	}
	for window, want := range map[*int]int{nil: 64, new(-1): 100, new(9): 9, new(0): 0} {
		edits := Defaults(modelfile.Sampling{RepeatPenalty: new(1.5), RepeatWindow: window}).Edits(text, 50)
		if len(edits) != want || want > 0 && edits[want-1] != (nn.Edit{Token: 99, Penalty: 1.5}) {
			t.Errorf("got %v, want the last %d tokens", edits, want)
		}
	}
}

func TestNoBiasBringsBackASuppressedToken(t *testing.T) {
	o := Defaults(modelfile.Sampling{Suppressed: []int32{3}})
	o.Biases = map[int32]float32{3: maxBias}
	if edits := o.Edits(nil, 0); len(edits) != 1 || edits[0].Bias > -1e6 {
		t.Errorf("got %v", edits)
	}
}
