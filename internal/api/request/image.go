package request

import (
	"bytes"
	"encoding/base64"
	"strings"
)

// ImageBytes is how much of a body is base64: data URLs, and the strings under the keys
// data and images. It takes any bytes, and allocates nothing.
func ImageBytes(body []byte) (total int) {
	var bare bool
	for len(body) > 0 {
		var text []byte
		text, body = nextString(body)
		if body = bytes.TrimLeft(body, " \t\r\n"); bytes.HasPrefix(body, []byte(":")) {
			bare = string(text) == "data" || string(text) == "images"
			continue
		}
		if !bare {
			_, text, _ = bytes.Cut(text, []byte(";base64,"))
		}
		total += len(text)
	}
	return total
}

// nextString returns the first string in JSON as it is written, and what follows it.
func nextString(body []byte) (text, rest []byte) {
	_, body, _ = bytes.Cut(body, []byte(`"`))
	for end := 0; ; end++ {
		quote := bytes.IndexByte(body[end:], '"')
		if quote < 0 {
			return nil, nil
		}
		end += quote
		if backslashes := end - len(bytes.TrimRight(body[:end], `\`)); backslashes%2 == 0 {
			return body[:end], body[end+1:]
		}
	}
}

// DataURL is the file in a data URL. Its media type is not looked at, since clients often get it wrong.
func (f Field) DataURL() []byte {
	const form = "a data URL, such as data:image/png;base64,..."
	header, data, _ := strings.Cut(strings.TrimSpace(f.Required().Text()), ",")
	const scheme, encoding = "data:", ";base64"
	switch {
	case len(header) < len(scheme) || !strings.EqualFold(header[:len(scheme)], scheme):
		f.Want(form + ": the server fetches no URL and opens no file, so send the image itself")
		return nil
	case len(header) < len(encoding) || !strings.EqualFold(header[len(header)-len(encoding):], encoding):
		f.Want(form)
		return nil
	}
	return f.decode(data)
}

// Base64 is a file in bare base64, or in a data URL.
func (f Field) Base64() []byte {
	data := strings.TrimSpace(f.Required().Text())
	if strings.Contains(data, ":") {
		return f.DataURL()
	}
	return f.decode(data)
}

func (f Field) decode(data string) []byte {
	alphabet := base64.RawStdEncoding
	if strings.ContainsAny(data, "-_") {
		alphabet = base64.RawURLEncoding
	}
	file, err := alphabet.DecodeString(strings.TrimRight(data, "=\r\n"))
	if err != nil {
		f.Fail("is not valid base64 (%v): encode the file again", err)
	}
	return file
}
