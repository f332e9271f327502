package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// A client that takes less than writeBytes in writeTimeout is dropped.
const (
	writeBytes   = 64 << 10
	writeTimeout = time.Minute
)

// send writes and flushes.
func send(w http.ResponseWriter, text []byte) error {
	control := http.NewResponseController(w)
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // it fails only on a closed connection
	for piece := range slices.Chunk(text, writeBytes) {
		_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return control.Flush()
}

// writeJSON fails only if v cannot be encoded. A client that has left needs no telling.
func writeJSON[T any](w http.ResponseWriter, status int, v T) error {
	var text bytes.Buffer
	if err := encode(&text, v); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", fmt.Sprint(text.Len()))
	w.WriteHeader(status)
	_ = send(w, text.Bytes())
	return nil
}

func encode[T any](text *bytes.Buffer, v T) error {
	encoder := json.NewEncoder(text)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// events is a stream of server-sent events. It keeps its first error.
type events struct {
	w       http.ResponseWriter
	pending bytes.Buffer
	err     error
}

func newEvents(w http.ResponseWriter) *events {
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	w.Header().Set("X-Accel-Buffering", "no")
	return &events{w: w}
}

func addEvent[T any](e *events, v T) {
	if e.err == nil {
		e.pending.WriteString("data: ")
		e.err = encode(&e.pending, v)
		e.pending.WriteByte('\n')
	}
}

// ping keeps proxies from closing a stream that waits. It is a comment with no blank
// line after it, since some clients take that for an empty event.
func (e *events) ping() { e.pending.WriteString(":\n") }

func (e *events) done() { e.pending.WriteString("data: [DONE]\n\n") }

func (e *events) flush() error {
	if e.err == nil {
		e.err = send(e.w, e.pending.Bytes())
	}
	e.pending.Reset()
	return e.err
}
