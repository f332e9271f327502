package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

// refuse answers the first requests under prefix with a 429.
func (h *fakeHub) refuse(prefix string, times int, header http.Header) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		if times == 0 || !strings.HasPrefix(r.URL.Path, prefix) {
			return false
		}
		times--
		for name, values := range header {
			w.Header()[name] = values
		}
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	}
}

func TestARateLimitIsWaitedOutAsTheHubAsks(t *testing.T) {
	for _, c := range []struct {
		header http.Header
		want   string
	}{
		{http.Header{"Retry-After": {"40"}}, "[40s 40s 40s 40s 40s]"},
		{http.Header{"Retry-After": {"Mon, 02 Jan 2006 15:05:00 GMT"}, "Date": {"Mon, 02 Jan 2006 15:04:30 GMT"}}, "[30s 30s 30s 30s 30s]"},
		{http.Header{"Ratelimit": {`"api";r=0;t=55`}}, "[56s 56s 56s 56s 56s]"},
		{http.Header{"Ratelimit": {`"pages";r=9;t=200, "api"; t=6; r=0`}}, "[7s 7s 7s 7s 7s]"},
		{http.Header{"Retry-After": {"soon"}}, "[1ms 2ms 4ms 8ms 16ms]"},
	} {
		for _, prefix := range []string{"/api/models/o/r/revision", "/api/models/o/r/tree", "/o/r/resolve", "/m.gguf"} {
			h, client := newFakeHub(t, map[string][]byte{"m.gguf": weights}), newClient(t)
			var waits []time.Duration
			var notices []string
			client.pause = func(_ context.Context, d time.Duration) error { waits = append(waits, d); return nil }
			client.Notify = func(message string) { notices = append(notices, message) }
			h.refuse(prefix, 5, c.header)
			expectWeights(t, client)
			if fmt.Sprint(waits) != c.want || len(notices) != 5 || !strings.HasSuffix(notices[0], fmt.Sprint("429 Too Many Requests: waiting ", waits[0])) {
				t.Errorf("%v at %s: waited %v and said %q", c.header, prefix, waits, notices)
			}
		}
	}
}

func TestAWaitCanBeCancelled(t *testing.T) {
	h, c := newFakeHub(t, nil), newClient(t)
	h.refuse("/", 1, http.Header{"Retry-After": {"800"}})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c.Notify = func(string) { cancel() }
	if _, err := c.Resolve(ctx, "o/r"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestALimitThatDoesNotLiftIsAnError(t *testing.T) {
	for after, requests := range map[string]int{"0": maxWaits + 1, "3600": 1, "99999999999999999999": 1} {
		h, c := newFakeHub(t, nil), newClient(t)
		c.pause = func(context.Context, time.Duration) error { return nil }
		h.refuse("/", 100, http.Header{"Retry-After": {after}})
		if _, err := c.Resolve(t.Context(), "o/r"); !strings.Contains(fmt.Sprint(err), "try again in") || len(h.heal()) != requests {
			t.Errorf("Retry-After %s gave %v", after, err)
		}
	}
}
