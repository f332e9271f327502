package api

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/user"
)

func TestARefusedRequestWhoseBodyNeverComesGivesUpItsConnection(t *testing.T) {
	web := httptest.NewServer(limitBodyTime(http.NotFoundHandler(), 10*time.Millisecond))
	defer web.Close()
	conn, err := net.Dial("tcp", web.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if _, err := io.WriteString(conn, "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	if answer, err := io.ReadAll(conn); err != nil || !strings.HasPrefix(string(answer), "HTTP/1.1 404") {
		t.Errorf("got %q and the error %v", answer, err)
	}
}

func TestABodyIsReadWholeOrNotAtAll(t *testing.T) {
	text := strings.Repeat("0123456", 20_000)
	for _, length := range []int64{0, 1, 4097, int64(len(text))} {
		if got, err := readAll(strings.NewReader(text[:length]), length); err != nil || string(got) != text[:length] {
			t.Errorf("%d bytes: got %d and the error %v", length, len(got), err)
		}
		if _, err := readAll(strings.NewReader(text[:length]), length+1); err == nil {
			t.Errorf("%d bytes passed for one more", length)
		}
	}
}

func TestBodiesThatArriveAtOnceShareTheirRoom(t *testing.T) {
	room := user.NewQuota(3000)
	post := func(size int, meanwhile func() error) error {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(strings.Repeat("x", size)))
		_, err := read(room, httptest.NewRecorder(), r, func(body []byte) (int, error) { return len(body), meanwhile() })
		return err
	}
	nothing := func() error { return nil }
	err := post(2000, func() error { return post(1001, nothing) })
	if refusal, ok := errors.AsType[*request.Error](err); !ok || refusal.Status != http.StatusTooManyRequests {
		t.Errorf("a byte too many: got %v, want a 429", err)
	}
	if err := post(2000, func() error { return post(1000, nothing) }); err != nil {
		t.Errorf("bodies that just fit, after a refusal: %v", err)
	}
}
