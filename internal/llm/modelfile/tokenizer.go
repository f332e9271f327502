package modelfile

import (
	"fmt"
	"os"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// OpenTokenizer reads only the tokenizer of a GGUF file or a folder, which need
// have no weights, nor an architecture that weft runs.
func OpenTokenizer(path string) (t *tokenizer.Tokenizer, err error) {
	if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
		t, err = tokenizer.FromFolder(path)
	} else {
		f, openErr := gguf.Open(path)
		if openErr != nil {
			return nil, openErr
		}
		defer f.Close()
		t, err = tokenizer.FromGGUF(f.Metadata)
	}
	if err != nil {
		return nil, fmt.Errorf("the tokenizer of %s: %w", path, err)
	}
	return t, nil
}
