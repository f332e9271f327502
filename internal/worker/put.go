package worker

import (
	"bytes"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

func (l *lease) servePut(s *rpc.Stream, r *protocol.Put) error {
	b, err := l.writableRange(&r.Range)
	if err != nil {
		return err
	}
	part := &buffer{Buffer: shifted{b.Buffer, r.Range.Offset}, device: b.device, hardware: b.hardware, size: r.Range.Size}
	if r.Weight != nil {
		err = l.worker.fill(s, part, part.size, r.Weight)
	} else {
		err = part.setAll(r.Value)
	}
	if err != nil {
		return err
	}
	return respond(s, protocol.Response{Have: r.Range.Size})
}

// shifted is a buffer whose writes count from an offset.
type shifted struct {
	devices.Buffer
	offset int64
}

func (s shifted) WriteAt(p []byte, offset int64) (int, error) {
	return s.Buffer.WriteAt(p, s.offset+offset)
}

func (b *buffer) setAll(value byte) error {
	const chunkSize = 1 << 20
	chunk := bytes.Repeat([]byte{value}, int(min(b.size, chunkSize)))
	for at := int64(0); at < b.size; at += chunkSize {
		if _, err := b.WriteAt(chunk[:min(chunkSize, b.size-at)], at); err != nil {
			return err
		}
	}
	return nil
}
