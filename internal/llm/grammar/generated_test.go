package grammar

import (
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// Each line of the file has the schema that a library made of a small model,
// and a value that fits. See testdata/README.md.
func TestSchemasFromPydanticAndZodAreHeldByTheGrammarAlone(t *testing.T) {
	file, err := os.ReadFile("testdata/generated.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	leftToTheCheck := map[string]bool{"pydantic/doubled": true, "pydantic/point_set": true}
	for line := range strings.Lines(string(file)) {
		name, schema, valid := gjson.Get(line, "name").Str, gjson.Get(line, "schema").Raw, gjson.Get(line, "valid").Raw
		t.Run(name, func(t *testing.T) {
			for _, opts := range []SchemaOptions{{}, {Arguments: true}} {
				s := mustSchema(t, schema, opts)
				if err := s.Check(valid); err != nil || !matches(s.Expr, valid) {
					t.Errorf("%s is not taken: %v", valid, err)
				}
				g, random := New(testVocabulary, s.Expr), rand.New(rand.NewPCG(1, 1))
				for range 5 {
					text, ended, err := randomText(g, random, 300)
					if err == nil && ended && !leftToTheCheck[name] {
						err = s.Check(text)
					}
					if err != nil {
						t.Errorf("%q: %v", text, err)
					}
				}
			}
		})
	}
}
