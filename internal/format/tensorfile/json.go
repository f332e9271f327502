package tensorfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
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
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	err = json.Unmarshal(text, into)
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		err = json.Unmarshal(wrapNonFinite(text), into)
	}
	if err != nil {
		return fmt.Errorf("%s is not valid (%w): correct it or download it again", path, err)
	}
	return nil
}

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

// wrapNonFinite makes valid JSON of the bare Infinity and NaN that Python writes. They
// become objects such as {"__float__":"Infinity"}, which is how transformers writes them now.
func wrapNonFinite(text []byte) []byte {
	return stringOrNonFinite.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return fmt.Appendf(nil, `{"__float__":%q}`, match)
	})
}
