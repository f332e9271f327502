package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// maxReplyBytes bounds one reply from the hub's API.
const maxReplyBytes = 32 << 20

// authorizer adds the token to requests for the hub itself, and so never to a
// redirect's host, even one that differs only in subdomain or port.
type authorizer struct {
	endpoint *url.URL
	token    string
}

func (a authorizer) RoundTrip(req *http.Request) (*http.Response, error) {
	if a.token != "" && req.URL.Scheme == a.endpoint.Scheme && req.URL.Host == a.endpoint.Host {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+a.token)
	}
	return http.DefaultTransport.RoundTrip(req)
}

// getOnce passes a successful response to read. Its body fails with ErrNoNetwork if
// it breaks off or stalls.
func (c *Client) getOnce(ctx context.Context, address *url.URL, byteRange string, read func(*http.Response) error) error {
	if c.offline {
		return fmt.Errorf("%w (HF_HUB_OFFLINE is set)", ErrNoNetwork)
	}
	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(c.stall, func() { cancel(fmt.Errorf("%s sent nothing for %v", address.Host, c.stall)) })
	defer watchdog.Stop()
	explain := func(err error) error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if cause := context.Cause(watched); cause != nil {
			err = cause
		} else if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err // a redirect's address is long, and signed
		}
		return fmt.Errorf("%w (%w)", ErrNoNetwork, err)
	}

	req, err := http.NewRequestWithContext(watched, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", "weft")
	if byteRange != "" {
		req.Header.Set("Range", "bytes="+byteRange)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return explain(err)
	}
	defer resp.Body.Close()
	if err := statusError(resp); err != nil {
		return err
	}
	resp.Body = watchedBody{resp.Body, watchdog, c.stall, explain}
	return read(resp)
}

type watchedBody struct {
	io.ReadCloser
	watchdog *time.Timer
	stall    time.Duration
	explain  func(error) error
}

// Read runs the watchdog only while it waits, so that a slow disk is no stall.
func (b watchedBody) Read(p []byte) (int, error) {
	b.watchdog.Reset(b.stall)
	n, err := b.ReadCloser.Read(p)
	b.watchdog.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	return n, err
}

var errGatedAdvice = fmt.Errorf("%w: if the model is gated, accept its terms on its page and set HF_TOKEN", ErrGated)

func statusError(resp *http.Response) error {
	switch status := resp.StatusCode; {
	case status == http.StatusOK || status == http.StatusPartialContent:
		return nil
	case status == http.StatusForbidden || resp.Header.Get("X-Error-Code") == "GatedRepo":
		return errGatedAdvice
	case status == http.StatusNotFound || status == http.StatusUnauthorized: // the hub's answer to strangers
		return fmt.Errorf("%w: check the name, and HF_TOKEN if the model is private", ErrNotFound)
	case status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable && resp.Header.Get("Retry-After") != "":
		return busyError{status, askedWait(resp.Header)}
	case status >= http.StatusInternalServerError:
		return fmt.Errorf("%w (it answers %d %s)", ErrNoNetwork, status, http.StatusText(status))
	default:
		return fmt.Errorf("the hub answers %d %s", status, http.StatusText(status))
	}
}

func getJSON[T any](ctx context.Context, c *Client, address *url.URL, into *T) (header http.Header, err error) {
	err = c.get(ctx, address, "", func(resp *http.Response) error {
		header = resp.Header
		text, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
		if err == nil && json.Unmarshal(text, into) != nil {
			return fmt.Errorf("%w (%s does not answer as a hub does: check HF_ENDPOINT and any proxy)", ErrNoNetwork, address.Host)
		}
		return err
	})
	return header, err
}

func (c *Client) fileURL(repo, commit string, f File) *url.URL {
	return c.endpoint.JoinPath(repo, "resolve", commit, (&url.URL{Path: f.Name}).EscapedPath())
}

// readRange fills p from a file on the hub.
func (c *Client) readRange(ctx context.Context, address *url.URL, p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	receive := func(resp *http.Response) (err error) {
		if resp.StatusCode != http.StatusPartialContent {
			_, err = io.CopyN(io.Discard, resp.Body, offset)
		} else if !startsAt(resp, offset) {
			return errCorrupt
		}
		if err == nil {
			_, err = io.ReadFull(resp.Body, p)
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, ErrNoNetwork) {
			return fmt.Errorf("%w (the file stopped early)", ErrNoNetwork)
		}
		return err
	}
	for failures := 1; ; failures++ {
		err := c.get(ctx, address, fmt.Sprintf("%d-%d", offset, offset+int64(len(p))-1), receive)
		if err == nil {
			return nil
		}
		if err := c.backOff(ctx, err, failures); err != nil {
			return err
		}
	}
}

func startsAt(resp *http.Response, offset int64) bool {
	return strings.HasPrefix(resp.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset))
}

// backOff pauses before another attempt, or returns err if none is to follow.
func (c *Client) backOff(ctx context.Context, err error, failures int) error {
	if !errors.Is(err, ErrNoNetwork) || failures == maxAttempts || c.offline || c.impatient {
		return err
	}
	return c.pause(ctx, c.backoff<<(failures-1))
}
