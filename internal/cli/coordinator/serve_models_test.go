package coordinator

import (
	"reflect"
	"testing"

	"github.com/weft/weft/internal/cli"
)

func TestAPatternSharesAModelThatIsOfferedAnyway(t *testing.T) {
	got, err := offersOf(&cli.Serve{Model: []string{"claude-*=./a.gguf", "big=./a.gguf", "gpt-*=big", "o*=./b.gguf"}})
	want := []offer{{"big", "./a.gguf", []string{"claude-*", "gpt-*"}}, {"b", "./b.gguf", []string{"o*"}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}
