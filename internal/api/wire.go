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

// The content types of streams.
const (
	eventStream = "text/event-stream; charset=utf-8"
	jsonLines   = "application/x-ndjson"
)

// stream is a response that is sent in parts. It keeps its first error.
type stream struct {
	w           http.ResponseWriter
	contentType string
	pending     bytes.Buffer
	committed   bool // the status has been sent
	err         error
}

// addEvent adds a server-sent event, whose name may be empty.
func addEvent[T any](s *stream, name string, v T) {
	if name != "" {
		s.addText("event: " + name + "\n")
	}
	s.addText("data: ")
	addLine(s, v)
	s.addText("\n")
}

// addLine adds a line of JSON.
func addLine[T any](s *stream, v T) {
	if s.err == nil {
		s.err = encode(&s.pending, v)
	}
}

// addComment is a keep-alive among server-sent events. No blank line follows it, since
// some clients take that for an empty event.
func (s *stream) addComment() { s.addText(":\n") }

func (s *stream) addText(text string) { s.pending.WriteString(text) }

func (s *stream) flush() error {
	if !s.committed {
		s.committed = true
		s.w.Header().Set("Content-Type", s.contentType)
		s.w.Header().Set("X-Accel-Buffering", "no")
	}
	if s.err == nil {
		s.err = send(s.w, s.pending.Bytes())
	}
	s.pending.Reset()
	return s.err
}
