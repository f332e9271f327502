package llamaserver

import (
	"encoding/json"
	"errors"
	"net/http"
	"testing"

	"github.com/weft/weft/internal/api/request"
)

func TestSamplersThatAreNotListedAreOff(t *testing.T) {
	for samplers, want := range map[string][4]float64{
		`["top_k","top_p","infill"]`: {7, 0.5, 0, 0}, `["min_p","temperature"]`: {0, 1, 0.25, 2}, `"k"`: {7, 1, 0, 1}, `[]`: {7, 0.5, 0.25, 2},
	} {
		r, err := ParseInfill([]byte(`{"input_prefix":"","input_suffix":"","top_k":7,"top_p":0.5,"min_p":0.25,"temperature":2,"samplers":` + samplers + `}`))
		if err != nil {
			t.Fatal(err)
		}
		if got := [4]float64{float64(*r.TopK), *r.TopP, *r.MinP, *r.Temperature}; got != want {
			t.Errorf("%s gave %v, want %v", samplers, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"content":["a",1],"tokens":[1,2],"with_pieces":true}`))
	f.Add([]byte(`{"input_prefix":"a","input_suffix":"b","input_extra":[{"text":"c","filename":"d"}],"n_predict":0,"n_indent":2,
		"t_max_predict_ms":-1,"samplers":["infill"],"response_fields":["timings/prompt_n","tokens/#","@this",""]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		_, tokenizeErr := ParseTokenize(body)
		_, detokenizeErr := ParseDetokenize(body)
		infill, infillErr := ParseInfill(body)
		for _, err := range []error{tokenizeErr, detokenizeErr, infillErr} {
			if e, ok := errors.AsType[*request.Error](err); err != nil && (!ok || e.Status != http.StatusBadRequest || len(e.Message) > 1024) {
				t.Fatalf("want a short 400, got %#v", err)
			}
		}
		if selected := (Completion{Ending: new(Ending)}).Select(infill.Fields); !json.Valid(selected) {
			t.Fatalf("%q selected %q", infill.Fields, selected)
		}
	})
}
