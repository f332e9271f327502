package store

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/weft/weft/internal/format/filestamp"
)

// Figures remembers measured rates in a cache folder. Other work only ever makes
// a rate lower, so the best of a few starts is kept. Trouble with the folder costs
// time and is no error. The zero value remembers nothing.
type Figures struct{ dir string }

const (
	// A figure is settled after this many measurements, until it is too old.
	figureSamples = 3
	figureLife    = 7 * 24 * time.Hour
)

type figure struct {
	Best    float64   `json:"best"`
	Samples int       `json:"samples"`
	Since   time.Time `json:"since"`
	Build   string    `json:"build"`
}

// NewFigures returns the figures kept under dir, which may be empty.
func NewFigures(dir string) Figures {
	if dir == "" {
		return Figures{}
	}
	return Figures{filepath.Join(dir, layoutVersion, "speeds")}
}

// Best returns the rate that key names, and calls measure unless that is settled.
// Another build of this program, whose kernels may differ, measures afresh.
func (f Figures) Best(key string, measure func() (float64, error)) (float64, error) {
	if f.dir == "" {
		return measure()
	}
	path, build := filepath.Join(f.dir, nameOf(key).String()), thisBuild()
	var known figure
	text, _ := os.ReadFile(path)
	if json.Unmarshal(text, &known) != nil || known.Build != build || known.Best <= 0 || time.Since(known.Since).Abs() > figureLife {
		known = figure{Since: time.Now(), Build: build}
	}
	if known.Samples >= figureSamples {
		return known.Best, nil
	}
	rate, err := measure()
	if err != nil {
		return 0, err
	}
	known.Best, known.Samples = max(known.Best, rate), known.Samples+1
	if text, err := json.Marshal(known); err == nil && os.MkdirAll(f.dir, 0o700) == nil {
		_ = os.WriteFile(path, text, 0o600) // a torn file reads as none
	}
	return known.Best, nil
}

func thisBuild() string {
	path, _ := os.Executable()
	stamp, _ := filestamp.At(path)
	return fmt.Sprintf("%d.%d", stamp.Size, stamp.Modified)
}
