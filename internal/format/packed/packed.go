// Package packed decodes MessagePack from a sender that is not trusted.
package packed

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

const maxDepth = 8

// Unmarshal decodes data into v. It first walks data, so that neither deep
// nesting nor a declared length can cost more than maxEntries entries of arrays
// and maps in all.
func Unmarshal[T any](data []byte, v *T, maxEntries int) error {
	reader := bytes.NewReader(data)
	decoder := msgpack.GetDecoder()
	defer msgpack.PutDecoder(decoder)
	decoder.Reset(reader)
	w := walker{reader: reader, decoder: decoder, entries: maxEntries}
	// A caller would take io.EOF for the clean end of its stream.
	if err := w.walk(0); errors.Is(err, io.EOF) {
		return errors.New("malformed message: it is cut short")
	} else if err != nil {
		return fmt.Errorf("malformed message: %w", err)
	}
	if reader.Len() > 0 {
		return errors.New("malformed message: bytes follow its end")
	}
	reader.Reset(data)
	if err := decoder.Decode(v); err != nil {
		return fmt.Errorf("malformed message: %w", err)
	}
	return nil
}

type walker struct {
	reader  *bytes.Reader
	decoder *msgpack.Decoder
	entries int // left to spend
}

func (w *walker) walk(depth int) error {
	code, err := w.decoder.PeekCode()
	if err != nil {
		return err
	}
	var entries, valuesEach int
	switch {
	case msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32:
		entries, err = w.decoder.DecodeArrayLen()
		valuesEach = 1
	case msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32:
		entries, err = w.decoder.DecodeMapLen()
		valuesEach = 2
	case msgpcode.IsString(code) || msgpcode.IsBin(code):
		return w.skipBytes()
	case msgpcode.IsExt(code):
		return errors.New("an extension type")
	default:
		return w.decoder.Skip()
	}
	if w.entries -= entries; err == nil && (w.entries < 0 || depth == maxDepth) {
		err = errors.New("too many or too deeply nested values")
	}
	for i := 0; err == nil && i < entries*valuesEach; i++ {
		err = w.walk(depth + 1)
	}
	return err
}

func (w *walker) skipBytes() error {
	n, err := w.decoder.DecodeBytesLen()
	if err != nil {
		return err
	}
	if n > w.reader.Len() {
		return errors.New("a string runs past the end")
	}
	_, err = w.reader.Seek(int64(n), io.SeekCurrent)
	return err
}
