package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
)

func TestTwoWorkersLearnTheStoryAlongTheSameCurveAsOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tiny.gguf")
	curve := func(workers int) string {
		var out strings.Builder
		if err := run(t.Context(), &out, options{workers: workers, steps: 50, out: path}); err != nil {
			t.Fatal(err)
		}
		return out.String()
	}
	one, two := curve(1), curve(2)
	if one != two {
		t.Errorf("one worker:\n%stwo workers:\n%s", one, two)
	}
	var loss float64
	if _, err := fmt.Sscanf(two[strings.LastIndex(two, "loss"):], "loss %g", &loss); err != nil || loss > 2 {
		t.Errorf("the loss should fall from 5.5 to below 2:\n%s", two)
	}

	m, err := models.Open(path, models.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	if _, err := m.Tokenizer(); err != nil {
		t.Error(err)
	}
	if _, err := m.Build(nn.Limits{}); err != nil {
		t.Error(err)
	}
}
