package rpc

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	testDigits = "6162636465666768696a6b6c6d6e6f707172737475767778797a303132333435"
	testKey    = "weft1-" + testDigits
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func readSaved(t *testing.T, content string) (Key, error) {
	path := filepath.Join(t.TempDir(), "cluster.key")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadKey(path)
}

func TestAKeyIsReadAsPeopleSaveIt(t *testing.T) {
	utf16 := func(order unicode.Endianness) string {
		return must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(testKey + "\r\n"))
	}
	for name, content := range map[string]string{
		"bare": testKey, "as keygen prints it": testKey + "\n", "CRLF": testKey + "\r\n", "padded": "\n \t" + testKey + " \n\n",
		"BOM": "\ufeff" + testKey, "upper case": strings.ToUpper(testKey),
		"UTF-16 as PowerShell writes it": utf16(unicode.LittleEndian), "UTF-16 big-endian": utf16(unicode.BigEndian),
	} {
		key, err := readSaved(t, content)
		if text := string(must(key.MarshalText())); err != nil || text != testKey {
			t.Errorf("%s: got %s, %v", name, text, err)
		}
	}
}

func TestWhatIsNotAKeyIsRefusedWithoutBeingRepeated(t *testing.T) {
	for _, content := range []string{
		"", "hunter2", testDigits, "weft2-" + testDigits, testKey[:len(testKey)-2], testKey + "00", testKey[:len(testKey)-1] + "g",
		testKey + "\n" + testKey, "weft1-" + strings.Repeat("0", 64), strings.Repeat("x", 1<<20),
	} {
		key, err := readSaved(t, content)
		if text := fmt.Sprint(err); !key.IsZero() || !strings.Contains(text, "cluster.key: this is not a cluster key") || strings.Contains(text, testDigits[:16]) {
			t.Errorf("%.80q: got %v", content, err)
		}
	}
	if _, err := ReadKey(testKey); err == nil || strings.Contains(err.Error(), testDigits) || !strings.Contains(err.Error(), "save it in a file") {
		t.Errorf("a key as a file's name: got %v", err)
	}
}

func TestPrintingAndLoggingNeverShowTheSecret(t *testing.T) {
	key := must(readSaved(t, testKey))
	type config struct {
		Exported   Key
		unexported Key
		pointer    *Key
	}
	var out bytes.Buffer
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
		fmt.Fprintf(&out, strings.Repeat(verb+"\n", 4), key, &key, []Key{key}, config{key, key, &key})
	}
	slog.New(slog.NewTextHandler(&out, nil)).Info("text", "key", key, "pointer", &key, "config", config{key, key, &key})
	slog.New(slog.NewJSONHandler(&out, nil)).Info("json", "key", key, "pointer", &key)
	for _, form := range []string{"abcdefgh", testDigits[:16], "97 98 99 100", "0x61, 0x62"} {
		if strings.Contains(out.String(), form) {
			t.Errorf("%q shows in\n%s", form, &out)
		}
	}
}

// A change here would split every cluster whose workers are of two releases.
func TestDerivedKeysAreFixedAndDifferByPurpose(t *testing.T) {
	key := must(readSaved(t, testKey))
	for purpose, want := range map[string]string{
		"gossip":       "e1b942d19133bb02e5b087d74e75110e9a631ded1a1c30317e4154d673c37f39",
		"tls identity": "d7e23d7684fac7cb5f5d167fd2f0033fd4da51cd21bf0ff058aee2d28dee3ef9",
	} {
		if got := hex.EncodeToString(key.Derive(purpose)); got != want {
			t.Errorf("%s: got %s", purpose, got)
		}
	}
}

func TestNewKeysDiffer(t *testing.T) {
	if a, b := NewKey(), NewKey(); a == b || a.IsZero() || bytes.Equal(a.Derive("gossip"), b.Derive("gossip")) {
		t.Error("two new keys are alike")
	}
}

// The first release's keygen wrote the file, and that release derived the identity.
func TestAKeyFileOfVersion1Opens(t *testing.T) {
	const want = "d78bb801e202e8cff71a860f75cc1d045e475e3a3e0363b6014a5a4d31e13f05"
	if got := hex.EncodeToString(must(ReadKey("testdata/v1/cluster.key")).Derive("tls identity")); got != want {
		t.Errorf("got %s", got)
	}
}
