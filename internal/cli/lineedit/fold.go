package lineedit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weft/weft/internal/cli"
)

// Text past these limits may not fit the screen, and the editor cannot redraw what has scrolled off.
const (
	maxShownLines = 10
	maxShownBytes = 1000
)

// folds stands labels in for long pastes, and for long entries of the history, while a line is edited.
type folds struct {
	*History
	texts []string
}

func label(i int, text string) string {
	return fmt.Sprintf("[text %d: %d lines, %s]", i+1, strings.Count(strings.TrimSpace(text), "\n")+1, cli.Size(int64(len(text))))
}

func (f *folds) fold(text string) string {
	if len(text) <= maxShownBytes && strings.Count(text, "\n") < maxShownLines {
		return text
	}
	i := slices.Index(f.texts, text)
	if i < 0 {
		i, f.texts = len(f.texts), append(f.texts, text)
	}
	return label(i, text)
}

func (f *folds) unfold(line string) string {
	var pairs []string
	for i, text := range f.texts {
		pairs = append(pairs, label(i, text), text)
	}
	return strings.NewReplacer(pairs...).Replace(line)
}

func (f *folds) Write(line string) (int, error) { return f.History.Write(f.unfold(line)) }

func (f *folds) GetLine(i int) (string, error) {
	entry, err := f.History.GetLine(i)
	return f.fold(entry), err
}
