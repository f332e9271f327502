package runner

import (
	"testing"

	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
)

func TestAnEncodersPreprocessingIsSpeltAlikeAtEachLoad(t *testing.T) {
	for _, name := range models.TinyEncoders() {
		path := tinyVision(t, name)
		spelt := seeing(t, path, nn.Limits{}).encoder.Preprocessing()
		if again := seeing(t, path, nn.Limits{Context: 256}).encoder.Preprocessing(); again != spelt {
			t.Errorf("%s is spelt %s, and then %s", name, spelt, again)
		}
		m, err := models.Open(path, models.Options{ImageTokens: 81})
		check(t, err)
		other, err := New(m, Options{Images: true})
		check(t, err)
		if t.Cleanup(other.Close); other.encoder.Preprocessing() == spelt {
			t.Errorf("%s is spelt alike with another limit on tokens", name)
		}
	}
}
