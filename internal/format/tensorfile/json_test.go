package tensorfile

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

func TestPythonsInfinityAndNaNAreReadAndStringsAreLeftAlone(t *testing.T) {
	for text, want := range map[string]string{
		`[0.0,Infinity]`:            `[0.0,{"__float__":"Infinity"}]`,
		`[-Infinity,"\"NaN\\",NaN]`: `[{"__float__":"-Infinity"},"\"NaN\\",{"__float__":"NaN"}]`,
		`[Infinity`:                 "",
		`[Infinite]`:                "",
	} {
		path := filepath.Join(t.TempDir(), "config.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		var got json.RawMessage
		if err := ReadJSON(path, &got); string(got) != want || (err != nil) != (want == "") {
			t.Errorf("%s reads as %s (%v), want %s", text, got, err, want)
		}
	}
}
