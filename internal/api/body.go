package api

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/user"
)

const (
	maxBodyBytes = 8 << 20
	// maxBodyWithImagesBytes holds about a dozen photos, which a chat sends again in each turn.
	maxBodyWithImagesBytes = 64 << 20
	// maxHeldImageBytes bounds the images of all requests in progress.
	maxHeldImageBytes = 512 << 20
	bodyTimeout       = time.Minute
	// maxArrivingBytes bounds all bodies that are being read. The queue cannot,
	// since a request names its model in its body.
	maxArrivingBytes = 256 << 20
)

// limitBodyTime bounds the wait for a body. That includes one which no handler
// reads, since net/http waits for it too before it sends a refusal.
func limitBodyTime(next http.Handler, patience time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(patience)) // fails only on a closed connection
		}
		next.ServeHTTP(w, r)
	})
}

// read takes the whole body, after which the request's context ends when the client hangs up.
func read[T any](room *user.Quota, w http.ResponseWriter, r *http.Request, parse func([]byte) (T, error)) (T, error) {
	return readUpTo(maxBodyBytes, room, w, r, parse)
}

// readWithImages lets images make a body larger than others may be. Their files last as
// long as the request, queued or not, so they take room until release.
func readWithImages[T any](s *server, w http.ResponseWriter, r *http.Request, parse func([]byte) (T, error)) (req T, release func(), err error) {
	var held int64
	req, err = readUpTo(maxBodyWithImagesBytes, s.room, w, r, func(body []byte) (T, error) {
		if held = int64(request.ImageBytes(body)); int64(len(body))-held > maxBodyBytes {
			return req, tooLarge(maxBodyBytes)
		}
		return parse(body)
	})
	if err != nil {
		return req, nil, err
	}
	release, err = s.holdImages(user.From(r.Context()), held)
	return req, release, err
}

func (s *server) holdImages(sender user.ID, bytes int64) (release func(), err error) {
	if !s.imageRoom.Take(sender, bytes) {
		return nil, request.NewError(http.StatusTooManyRequests, "queue_full", "too many large images are waiting: try again shortly")
	}
	return func() { s.imageRoom.Release(sender, bytes) }, nil
}

func tooLarge(limit int64) error {
	return request.NewError(http.StatusRequestEntityTooLarge, "body_too_large", fmt.Sprintf("the body is over the limit of %d MiB: shorten it, or send its inputs in several requests", limit>>20))
}

func readUpTo[T any](limit int64, room *user.Quota, w http.ResponseWriter, r *http.Request, parse func([]byte) (T, error)) (req T, err error) {
	if r.ContentLength > limit {
		return req, tooLarge(limit)
	}
	arriving := &chargedReader{Reader: http.MaxBytesReader(w, r.Body, limit), room: room, sender: user.From(r.Context())}
	defer func() { room.Release(arriving.sender, arriving.charged) }()
	body, err := readAll(arriving, r.ContentLength)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return req, tooLarge(limit)
	} else if errors.Is(err, errNoRoom) {
		return req, request.NewError(http.StatusTooManyRequests, "queue_full", err.Error())
	} else if err != nil {
		return req, request.NewError(http.StatusBadRequest, "invalid_body", "the body did not arrive whole: "+err.Error())
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	return parse(body)
}

// readAll is io.ReadAll for a body that may state its length, and then allocates a third
// more than that, not double. The buffer grows as bytes come, so a claim alone costs little.
func readAll(r io.Reader, length int64) ([]byte, error) {
	const small, growth = 4 << 10, 4
	if length < 0 {
		return io.ReadAll(r)
	}
	var start []byte
	if length > small {
		var err error
		if start, err = readAll(r, length/growth); err != nil {
			return nil, err
		}
	}
	body := make([]byte, length)
	_, err := io.ReadFull(r, body[copy(body, start):])
	return body, err
}

var errNoRoom = errors.New("too many large requests are arriving at once: try again shortly")

// chargedReader takes room for bytes as they come, so that a length that is only
// claimed keeps nobody out.
type chargedReader struct {
	io.Reader
	room    *user.Quota
	sender  user.ID
	charged int64
}

func (r *chargedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if !r.room.Take(r.sender, int64(n)) {
		return 0, errNoRoom
	}
	r.charged += int64(n)
	return n, err
}
