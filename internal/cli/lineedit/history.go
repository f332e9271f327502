package lineedit

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft/weft/internal/cli"
)

const (
	// historyFile has a JSON string on each line. Its name holds the format's version.
	historyFile = "history.v1.jsonl"
	keptEntries = 1000
	// maxEntryBytes is the longest line of the file. A longer message lasts only for its chat.
	maxEntryBytes = 64 << 10
)

// History is what was typed, oldest first. The zero value is kept in memory alone.
type History struct {
	entries []string
	path    string
}

// OpenHistory reads the history in dir, and makes its file readable by its owner alone.
func OpenHistory(dir string) (*History, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	h := &History{path: filepath.Join(dir, historyFile)}
	file, err := h.open()
	if err != nil {
		return nil, err
	}
	lines := 0
	h.entries, lines, err = readEntries(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, fmt.Errorf("%s: %w: remove the file", h.path, err)
	}
	// A rewrite can lose a line that another chat adds meanwhile, so it is done seldom.
	if lines > 2*keptEntries {
		err = h.rewrite()
	}
	return h, err
}

func (h *History) open() (*os.File, error) {
	file, err := os.OpenFile(h.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		if err = os.Chmod(h.path, 0o600); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return file, err
}

// readEntries returns the latest entries. It passes over a line that a crash cut short.
func readEntries(r io.Reader) (entries []string, lines int, err error) {
	scanner := bufio.NewScanner(r)
	scanner.Buffer(nil, 2*maxEntryBytes)
	for ; scanner.Scan(); lines++ {
		var entry string
		if json.Unmarshal(scanner.Bytes(), &entry) == nil && entry != "" {
			entries = append(entries[max(len(entries)+1-keptEntries, 0):], cli.Printable(entry))
		}
	}
	return entries, lines, scanner.Err()
}

func lineOf(entry string) []byte {
	line, _ := json.Marshal(entry) // any string has a form
	return append(line, '\n')
}

func (h *History) rewrite() error {
	file, err := os.CreateTemp(filepath.Dir(h.path), historyFile+".*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	var text []byte
	for _, entry := range h.entries {
		text = append(text, lineOf(entry)...)
	}
	_, err = file.Write(text)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), h.path)
}

// Write adds an entry and returns how many there are. As in a shell, one that starts with a space is not saved.
func (h *History) Write(entry string) (int, error) {
	h.entries = append(h.entries, entry)
	line := lineOf(entry)
	if h.path == "" || strings.HasPrefix(entry, " ") || len(line) > maxEntryBytes {
		return h.Len(), nil
	}
	file, err := h.open()
	if err != nil {
		return h.Len(), err
	}
	_, err = file.Write(line)
	return h.Len(), errors.Join(err, file.Close())
}

// GetLine returns the entry at an index.
func (h *History) GetLine(i int) (string, error) {
	if i < 0 || i >= h.Len() {
		return "", fmt.Errorf("the history has no entry %d", i)
	}
	return h.entries[i], nil
}

// Len is the number of entries.
func (h *History) Len() int { return len(h.entries) }

// Dump completes readline's interface.
func (h *History) Dump() any { return h.entries }
