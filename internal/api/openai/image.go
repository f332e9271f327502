package openai

import (
	"bytes"
	"encoding/base64"
	"strings"
)

// DataURLBytes is how much of a body is the base64 of data URLs. It needs no parsing, and allocates nothing.
func DataURLBytes(body []byte) (total int) {
	for found := true; found; {
		var data []byte
		_, body, _ = bytes.Cut(body, []byte(";base64,"))
		data, body, found = bytes.Cut(body, []byte(`"`))
		total += len(data)
	}
	return total
}

// readImage returns the file of a part. Its media type is not looked at, since clients often get it wrong.
func readImage(part object) []byte {
	const form = "a data URL, such as data:image/png;base64,..."
	url := part.either("image_url", "image", "url")
	if url.IsObject() {
		url = url.object().get("url")
	}
	header, data, _ := strings.Cut(strings.TrimSpace(url.required().text()), ",")
	const scheme, encoding = "data:", ";base64"
	switch {
	case len(header) < len(scheme) || !strings.EqualFold(header[:len(scheme)], scheme):
		url.want(form + ": the server fetches no URL and opens no file, so send the image itself")
		return nil
	case len(header) < len(encoding) || !strings.EqualFold(header[len(header)-len(encoding):], encoding):
		url.want(form)
		return nil
	}
	alphabet := base64.RawStdEncoding
	if strings.ContainsAny(data, "-_") {
		alphabet = base64.RawURLEncoding
	}
	file, err := alphabet.DecodeString(strings.TrimRight(data, "=\r\n"))
	if err != nil {
		url.fail("is not valid base64 (%v): encode the file again", err)
	}
	return file
}
