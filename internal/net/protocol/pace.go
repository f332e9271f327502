package protocol

import (
	"encoding/binary"
	"io"
	"time"
)

const (
	// maxQueueing is about the longest that a background copy makes other traffic wait.
	maxQueueing        = 50 * time.Millisecond
	minPiece, maxPiece = 2 << 10, 16 << 20
)

// Pacer sizes the pieces of a copy that has one in flight at a time. A copy that went as
// fast as it could would fill a slow link's queue, which delays tokens and drops heartbeats.
type Pacer struct {
	allowed time.Duration
	piece   int64
}

// NewPacer takes the round trip of a piece with no bytes.
func NewPacer(roundTrip time.Duration) *Pacer {
	return &Pacer{allowed: roundTrip + max(roundTrip, maxQueueing), piece: minPiece}
}

// Piece is the most bytes for the next piece.
func (p *Pacer) Piece() int64 { return p.piece }

// Took records how long a whole piece took.
func (p *Pacer) Took(d time.Duration) {
	factor := min(max(p.allowed.Seconds()/d.Seconds(), 0.5), 4)
	p.piece = min(max(int64(float64(p.piece)*factor), minPiece), maxPiece)
}

// PacedReader reads what a [PacedWriter] writes, and asks for each piece when the last has come.
type PacedReader struct {
	Stream io.ReadWriter
	Pacer  *Pacer
	left   int64
	asked  time.Time
}

func (r *PacedReader) Read(p []byte) (int, error) {
	if r.left == 0 {
		r.left, r.asked = r.Pacer.Piece(), time.Now()
		if err := binary.Write(r.Stream, binary.LittleEndian, uint32(r.left)); err != nil {
			return 0, err
		}
	}
	n, err := r.Stream.Read(p[:min(int64(len(p)), r.left)])
	if r.left -= int64(n); r.left == 0 {
		r.Pacer.Took(time.Since(r.asked))
	}
	return n, err
}

// PacedWriter writes only what a [PacedReader] has asked for.
type PacedWriter struct {
	Stream io.ReadWriter
	left   uint32
}

func (w *PacedWriter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		if w.left == 0 {
			err = binary.Read(w.Stream, binary.LittleEndian, &w.left)
			continue
		}
		var n int
		n, err = w.Stream.Write(p[written:][:min(int64(len(p)-written), int64(w.left))])
		written, w.left = written+n, w.left-uint32(n)
	}
	return written, err
}
