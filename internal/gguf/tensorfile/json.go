package tensorfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
)

const maxJSONBytes = 32 << 20

// ReadJSON decodes one of the JSON files that describe a checkpoint.
func ReadJSON[T any](path string, into *T) error {
	f, err := Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if f.Size > maxJSONBytes {
		return fmt.Errorf("%s has %d bytes, and the limit is %d", path, f.Size, maxJSONBytes)
	}
	text, err := io.ReadAll(io.LimitReader(f, f.Size))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), into); err != nil {
		return fmt.Errorf("%s is not valid (%w): correct it or download it again", path, err)
	}
	return nil
}
