package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Limits on the waiting for one request. The hub counts requests over five minutes.
const (
	maxWaits    = 8
	maxWaitTime = 15 * time.Minute
)

// busyError is the hub's request to come back later.
type busyError struct {
	status int
	wait   time.Duration // zero if it names none
}

func (e busyError) Error() string {
	return fmt.Sprintf("the hub answers %d %s", e.status, http.StatusText(e.status))
}

// get is one request, repeated after each wait that the hub asks for.
func (c *Client) get(ctx context.Context, address *url.URL, byteRange string, read func(*http.Response) error) error {
	var waited time.Duration
	for waits := 0; ; waits++ {
		err := c.getOnce(ctx, address, byteRange, read)
		busy, ok := errors.AsType[busyError](err)
		if !ok {
			return err
		}
		wait := max(busy.wait, c.backoff<<waits)
		if waited += wait; c.impatient || waits == maxWaits || waited > maxWaitTime {
			return fmt.Errorf("%w: try again in %v, and set HF_TOKEN for a higher limit", busy, wait)
		}
		c.Notify(fmt.Sprintf("%v: waiting %v", busy, wait))
		if err := c.pause(ctx, wait); err != nil {
			return err
		}
	}
}

var (
	remainingPattern = regexp.MustCompile(`;\s*r=(\d+)`)
	resetPattern     = regexp.MustCompile(`;\s*t=(\d+)`)
)

// askedWait reads Retry-After or else RateLimit, which lists each quota with the
// requests that remain and the seconds until it is renewed: "api";r=0;t=55.
func askedWait(header http.Header) (wait time.Duration) {
	after := header.Get("Retry-After")
	if wait := parseSeconds(after); wait > 0 {
		return wait
	}
	if then, err := http.ParseTime(after); err == nil {
		now, err := http.ParseTime(header.Get("Date")) // this machine's clock may differ
		if err != nil {
			now = time.Now()
		}
		return max(then.Sub(now).Round(time.Second), 0)
	}
	for quota := range strings.SplitSeq(strings.Join(header.Values("RateLimit"), ","), ",") {
		remaining, reset := remainingPattern.FindStringSubmatch(quota), resetPattern.FindStringSubmatch(quota)
		if reset != nil && (remaining == nil || remaining[1] == "0") {
			wait = max(wait, parseSeconds(reset[1])+time.Second) // the seconds are rounded down
		}
	}
	return wait
}

func parseSeconds(text string) time.Duration {
	seconds, _ := strconv.ParseUint(strings.TrimSpace(text), 10, 31) // the largest if it is out of range
	return time.Duration(seconds) * time.Second
}
