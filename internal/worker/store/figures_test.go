package store

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestTheBestOfAFewMeasurementsIsRemembered(t *testing.T) {
	dir, rates := t.TempDir(), []float64{5, 9, 7, 100}
	start := func(key string) float64 {
		best, err := NewFigures(dir).Best(key, func() (float64, error) {
			defer func() { rates = rates[1:] }()
			return rates[0], nil
		})
		if err != nil {
			t.Fatal(err)
		}
		return best
	}
	if got := []float64{start("a"), start("a"), start("a"), start("a")}; !slices.Equal(got, []float64{5, 9, 9, 9}) {
		t.Errorf("four starts gave %v", got)
	}
	if err := os.WriteFile(filepath.Join(NewFigures(dir).dir, nameOf("a").String()), []byte(`{"best":`), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := start("a"); got != 100 {
		t.Errorf("with a torn file: %v", got)
	}
}
