package keys

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weft/weft/internal/llm/user"
)

const (
	maxKeys      = 1000
	maxFileBytes = 1 << 20
	// minNamedKey is longer than a bare key must be, since a guess may hit any of many.
	minNamedKey = 16
	// minDistinct refuses keys such as aaaaaaaaaaaaaaaa and 1212121212121212.
	minDistinct = 5
	// bareName is the name of a key that was given none.
	bareName  = "default"
	adminMark = "admin"
	advice    = "`coordinator keygen` makes one"
)

var (
	keyPattern  = regexp.MustCompile(`^[!-~]{8,512}$`)
	namePattern = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN._@+-]{0,63}$`)
)

// Check refuses a key that is well formed but must not be used. Its error must not hold the key.
type Check func(key string) error

func readFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return "", fmt.Errorf("%s is over the limit of %d MiB, so it is no file of keys", path, maxFileBytes>>20)
	}
	return string(text), err
}

// isBare reports whether a file is one word. A line that names a key has two, so neither is taken for the other.
func isBare(text string) bool { return len(strings.Fields(text)) <= 1 }

func parseBare(text string, check Check) (Holder, error) {
	key := strings.TrimSpace(text)
	if !keyPattern.MatchString(key) {
		return Holder{}, errors.New("the API key must be 8 to 512 ASCII characters with no spaces: " + advice)
	}
	return Holder{ID: user.ID{Name: bareName, Digest: digest(key)}}, check(key)
}

func digest(key string) [sha256.Size]byte { return sha256.Sum256([]byte(key)) }

// wordsOf returns the words of each line, up to any comment. A lone CR ends a line too,
// or a comment would hide the lines after it.
func wordsOf(text string) (lines [][]string) {
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
		words := strings.Fields(line)
		if i := slices.IndexFunc(words, func(word string) bool { return word[0] == '#' }); i >= 0 {
			words = words[:i]
		}
		lines = append(lines, words)
	}
	return lines
}

// parseNamed reads lines of NAME: KEY. An error quotes nothing from the text, since a key may be in any place.
func parseNamed(text string, check Check) (holders []Holder, err error) {
	nameLines, keyLines := map[string]int{}, map[string]int{}
	for i, words := range wordsOf(text) {
		if len(words) == 0 {
			continue
		}
		h, err := parseLine(words)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		name, key := strings.ToLower(h.ID.Name), words[1]
		nameLines[name] = cmp.Or(nameLines[name], i+1)
		switch {
		case len(holders) == maxKeys:
			err = fmt.Errorf("there are more keys than the limit of %d: remove some", maxKeys)
		case nameLines[name] != i+1:
			err = fmt.Errorf("line %d has the same name: rename one, or remove it", nameLines[name])
		case keyLines[key] != 0:
			err = fmt.Errorf("line %d has the same key, and each user needs their own: %s", keyLines[key], advice)
		default:
			err = check(key)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		keyLines[key], holders = i+1, append(holders, h)
	}
	return holders, checkNamesAreNoKeys(holders, keyLines)
}

func checkNamesAreNoKeys(holders []Holder, keyLines map[string]int) error {
	for _, h := range holders {
		if line := keyLines[h.ID.Name]; line != 0 {
			return fmt.Errorf("line %d: the key is also a name, and names are no secret: %s", line, advice)
		}
	}
	return nil
}

func parseLine(words []string) (Holder, error) {
	name, named := strings.CutSuffix(words[0], ":")
	if !named || len(words) < 2 {
		return Holder{}, errors.New("write NAME: KEY, with a space after the colon; a key may go without a name only if the file has nothing else, and it can have no spaces")
	}
	key, admin := words[1], len(words) == 3 && strings.EqualFold(words[2], adminMark)
	switch {
	case !namePattern.MatchString(name):
		return Holder{}, errors.New("a name must be 1 to 64 letters, digits and ._@+- and begin with a letter or a digit")
	case len(words) > 2 && !admin:
		return Holder{}, fmt.Errorf("a key has no spaces, and only the word %s or a # comment may follow it", adminMark)
	case strings.ContainsAny(key[:1], `"'`):
		return Holder{}, errors.New("the key is in quotes: remove them")
	case len(key) < minNamedKey || !keyPattern.MatchString(key):
		return Holder{}, fmt.Errorf("a key must be %d to 512 ASCII characters: %s", minNamedKey, advice)
	case len(slices.Compact(slices.Sorted(slices.Values([]byte(key))))) < minDistinct:
		return Holder{}, fmt.Errorf("the key has fewer than %d different characters, and is easy to guess: %s", minDistinct, advice)
	}
	return Holder{ID: user.ID{Name: name, Digest: digest(key)}, Admin: admin}, nil
}
