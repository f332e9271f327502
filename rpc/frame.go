package rpc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/weft/weft/internal/format/packed"
)

// A frame is a little-endian 32-bit length and that many bytes of MessagePack.
// Tensor bytes follow their frame raw, and are no part of it.
const (
	// MaxFrame is the greatest length of a frame.
	MaxFrame = 32 << 20

	lengthBytes     = 4
	maxFrameEntries = 1 << 19
)

// ErrFrameTooLarge means that a frame is longer than [MaxFrame].
var ErrFrameTooLarge = errors.New("the message is over the limit of 32 MiB")

// Append adds message to buffer as a frame.
func Append[T any](buffer []byte, message *T) ([]byte, error) {
	out := bytes.NewBuffer(append(buffer, make([]byte, lengthBytes)...))
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(out)
	encoder.UseCompactInts(true)
	if err := encoder.Encode(message); err != nil {
		return buffer, err
	}
	length := out.Len() - len(buffer) - lengthBytes
	if length > MaxFrame {
		return buffer, ErrFrameTooLarge
	}
	binary.LittleEndian.PutUint32(out.Bytes()[len(buffer):], uint32(length))
	return out.Bytes(), nil
}

// Send writes message as a frame.
func Send[T any](w io.Writer, message *T) error {
	frame, err := Append(nil, message)
	if err == nil {
		_, err = w.Write(frame)
	}
	return err
}

// Receive reads one frame into message, and nothing after it. It returns io.EOF
// only if r ends before the frame begins.
func Receive[T any](r io.Reader, message *T) error {
	var prefix [lengthBytes]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return err
	}
	length := binary.LittleEndian.Uint32(prefix[:])
	if length > MaxFrame {
		return fmt.Errorf("%w: it has %d bytes", ErrFrameTooLarge, length)
	}
	// The buffer grows with the bytes that come, not with the length claimed.
	const firstBuffer = 64 << 10
	frame := make([]byte, 0, min(length, firstBuffer))
	for len(frame) < int(length) {
		have := len(frame)
		frame = append(frame, make([]byte, min(int(length)-have, max(have, firstBuffer)))...)
		if _, err := io.ReadFull(r, frame[have:]); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
	}
	return packed.Unmarshal(frame, message, maxFrameEntries)
}
