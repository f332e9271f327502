package lineedit

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weft/weft/internal/cli"
)

func open(t *testing.T, dir string) *History {
	t.Helper()
	h, err := OpenHistory(dir)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func TestChatsShareAHistoryThatOnlyItsOwnerReads(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, historyFile)
	if err := os.WriteFile(path, []byte("\"old\"\n\"cut sh\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	chats := []*History{open(t, dir), open(t, dir)}
	for i, entry := range []string{"two\nlines", "größer", " secret", strings.Repeat("x", maxEntryBytes)} {
		if _, err := chats[i%2].Write(entry); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := open(t, dir).entries, []string{"old", "two\nlines", "größer"}; !slices.Equal(got, want) {
		t.Errorf("the history is %.40q, want %q", got, want)
	}
	if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
}

func TestALongHistoryLosesItsOldestEntries(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, historyFile)
	var text []byte
	for i := range 3 * keptEntries {
		text = append(text, lineOf(strconv.Itoa(i))...)
	}
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	h := open(t, dir)
	if text, _ = os.ReadFile(path); h.Len() != keptEntries || h.entries[0] != "2000" || strings.Count(string(text), "\n") != keptEntries {
		t.Errorf("it kept %d entries from %q, in %d bytes", h.Len(), h.entries[0], len(text))
	}
}

func TestTripleQuotesHoldSeveralLines(t *testing.T) {
	for _, c := range []struct {
		typed, message string
		open           bool
	}{
		{`"""`, `"""`, true},
		{"\"\"\"a\nb", "\"\"\"a\nb", true},
		{"\"\"\"\na\nb\n\"\"\"", "a\nb", false},
		{`say """`, `say """`, false},
		{`"""Doc.""" or """doc"""`, `"""Doc.""" or """doc"""`, false},
	} {
		if open, message := isInQuotes(c.typed), unquote(c.typed); open != c.open || message != c.message {
			t.Errorf("%q gave %q, and is open: %t", c.typed, message, open)
		}
	}
}

func FuzzReadEntries(f *testing.F) {
	f.Add("\"a\\u001b[2J\"\nnull\n\"b")
	f.Fuzz(func(t *testing.T, text string) {
		entries, _, _ := readEntries(strings.NewReader(text))
		for _, entry := range entries {
			if entry == "" || cli.Printable(entry) != entry {
				t.Errorf("it would show %q", entry)
			}
		}
	})
}
