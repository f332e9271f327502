package keys

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const keyA, keyB, keyC, clusterKey = "SECRET-a-0123456789", "SECRET-b-#:23456789", "SECRET-c-0123456789", "SECRET-of-the-cluster"

func notCluster(key string) error {
	if key == clusterKey {
		return errors.New("it is the cluster key")
	}
	return nil
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func open(t *testing.T, text string) (*Ring, error) {
	return Open(write(t, filepath.Join(t.TempDir(), "keys"), text), notCluster)
}

// whose names the holders of the three keys, with - for none and ! after an admin.
func whose(r *Ring) string {
	var names []string
	for _, key := range []string{keyA, keyB, keyC} {
		h, ok := r.Find(key)
		names = append(names, map[bool]string{false: "-"}[ok]+h.ID.Name+map[bool]string{true: "!"}[h.Admin])
	}
	return strings.Join(names, " ")
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	for text, want := range map[string]string{
		keyA + "\n":      "default - -",
		"alice: " + keyA: "alice - -",
		"# staff\n\n  José:\t" + keyA + " # laptop\nbob@example.com: " + keyB + "  Admin\n#carol: " + keyC + "\n": "José bob@example.com! -",
	} {
		crlf := strings.ReplaceAll(text, "\n", "\r\n")
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
		for _, saved := range []string{text, "\ufeff" + crlf, strings.ReplaceAll(text, "\n", "\r"), utf16} {
			if r, err := open(t, saved); err != nil {
				t.Errorf("%q: %v", saved, err)
			} else if whose(r) != want {
				t.Errorf("%q has %s, want %s", saved, whose(r), want)
			}
		}
	}
}

func TestABareKeyMayLookLikeANameOrAComment(t *testing.T) {
	for _, key := range []string{"#comment", "alice:" + keyA, "alexandra:", "aaaaaaaa", `"quoted"`} {
		r, err := open(t, " "+key+"\n\n")
		if err != nil {
			t.Fatal(err)
		}
		if _, ok := r.Find(key); !ok || r.Len() != 1 || whose(r) != "- - -" {
			t.Errorf("%q is not the one key", key)
		}
	}
}

func TestAMistakeIsNamedByItsLineAndNoKeyIsPrinted(t *testing.T) {
	var crowd strings.Builder
	for i := range maxKeys + 1 {
		fmt.Fprintf(&crowd, "u%d: %s%[1]d\n", i, keyA)
	}
	for text, want := range map[string]string{
		"":                                       "8 to 512",
		"SECRET":                                 "8 to 512",
		"# nobody yet":                           "only comments",
		"SECRET passphrase-with-a-space":         "line 1: write NAME: KEY",
		keyA + "\nbob: " + keyB:                  "line 1: write NAME: KEY",
		"a: " + keyA + "\r\nb:" + keyB:           "line 2: write NAME: KEY",
		"a: #" + keyA:                            "line 1: write NAME: KEY",
		keyA + ": alice":                         "line 1: a key must be 16",
		"a: SECRET-é-0123456789":                 "line 1: a key must be 16",
		"a: " + strings.Repeat(keyA, 30):         "line 1: a key must be 16",
		"a: abababababababab":                    "easy to guess",
		`a: "` + keyA + `"`:                      "in quotes",
		"a: " + keyA + " " + keyB:                "only the word admin",
		"a\xff: " + keyA:                         "a name must be",
		": " + keyA:                              "a name must be",
		"a: " + keyA + "\n\nA: " + keyB:          "line 3: line 1 has the same name",
		"a: " + keyA + "\nb: " + keyA:            "line 2: line 1 has the same key",
		"a: " + keyA + "\n" + keyA + ": " + keyB: "line 1: the key is also a name",
		clusterKey:                               "the cluster key",
		"a: " + keyA + "\nb: " + clusterKey:      "line 2: it is the cluster key",
		crowd.String():                           "line 1001: there are more keys than the limit of 1000",
		strings.Repeat("#\n", maxFileBytes):      "over the limit of 1 MiB",
	} {
		if _, err := open(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%.80q gave %v, want %q", text, err, want)
		}
	}
}

// logLines is a log that one goroutine writes and another reads.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func (l logLines) take() (text string) {
	for len(l) > 0 {
		text += <-l
	}
	return text
}

func watch(t *testing.T, text string) (r *Ring, path string, log logLines) {
	path, log = write(t, filepath.Join(t.TempDir(), "keys"), text), make(logLines, 64)
	r, err := Open(path, notCluster)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	t.Cleanup(stop)
	go r.Watch(ctx, slog.New(slog.NewTextHandler(log, nil))) // the bubble waits for it
	synctest.Wait()
	return r, path, log
}

func wait(polls time.Duration) {
	time.Sleep(polls * pollInterval)
	synctest.Wait()
}

func TestKeysFollowTheirFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, c := "a: "+keyA+"\n", "b: "+keyB+"\n", "c: "+keyC+"\n"
		r, path, log := watch(t, a)
		first, _ := r.Find(keyA)
		for _, step := range []struct{ text, want, logged string }{
			{b + a, "a b -", "keys=2"},
			{a + "#" + b + c + "oops\n", "a - -", "line 4"},
			{a + "c: " + clusterKey, "a - -", "the cluster key"},
			{"thief: " + keyA + "\n" + a, "a - -", "the same key"},
			{a + c, "a - c", "keys=2"},
			{"", "- - -", "keys=0"},
			{keyB, "- - -", "line 1"},
			{a, "a - -", "keys=1"},
		} {
			write(t, path, step.text)
			if wait(2); whose(r) != step.want {
				t.Errorf("%q left %s, want %s", step.text, whose(r), step.want)
			}
			wait(3)
			if logged := log.take(); strings.Count(logged, step.logged) != 1 || strings.Contains(logged, "SECRET") {
				t.Errorf("%q logged %q, want %q once", step.text, logged, step.logged)
			}
		}
		if again, _ := r.Find(keyA); again != first {
			t.Error("a user did not stay the same")
		}
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
		wait(5)
		if logged := log.take(); whose(r) != "a - -" || strings.Count(logged, "cannot read") != 1 {
			t.Errorf("a missing file left %s, and logged %q", whose(r), logged)
		}
		write(t, path, "a: "+keyC)
		wait(2)
		if heir, ok := r.Find(keyC); !ok || heir.ID == first.ID {
			t.Error("a new key under an old name is not a new user")
		}
	})
}

func TestAHalfWrittenFileIsNotUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, path, _ := watch(t, "a: "+keyA)
		for _, text := range []string{"", "a: " + keyA[:minNamedKey], "a: " + keyA} {
			write(t, path, text)
			if wait(1); whose(r) != "a - -" {
				t.Errorf("%q left %s", text, whose(r))
			}
		}
	})
}

func TestAFileWithABareKeyIsReadOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, path, _ := watch(t, keyA)
		write(t, path, "b: "+keyB)
		if wait(3); whose(r) != "default - -" {
			t.Errorf("it has %s", whose(r))
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{keyA, "#comment\n", "a: " + keyA + " admin # x\r\nb: " + keyB, "a: " + keyA + "\nA: " + keyA, "a " + keyA} {
		f.Add(seed)
	}
	oneKey := regexp.MustCompile(`^[!-~]{8,512}$`)
	f.Fuzz(func(t *testing.T, text string) {
		r, err := parse(text, func(string) error { return nil })
		bare := strings.TrimSpace(text)
		if err != nil {
			if oneKey.MatchString(bare) || strings.Contains(err.Error(), "SECRET") {
				t.Fatalf("it gave %v", err)
			}
			return
		}
		if _, ok := r.Find(bare); ok != oneKey.MatchString(bare) {
			t.Fatalf("whether the whole file is a key: %v", ok)
		}
		found := map[string]bool{}
		for _, word := range slices.Compact(slices.Sorted(strings.FieldsSeq(text))) {
			if h, ok := r.Find(word); ok {
				if _, open := r.Find(h.ID.Name); open || found[h.ID.Name] || !oneKey.MatchString(word) {
					t.Fatalf("%s has the key %q", h.ID, word)
				}
				found[h.ID.Name] = true
			}
		}
		if _, open := r.Find(""); open || len(found) != r.Len() || r.Len() == 0 {
			t.Fatalf("%d of %d keys are words of the file", len(found), r.Len())
		}
	})
}
