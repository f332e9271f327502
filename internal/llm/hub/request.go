package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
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

// get passes a successful response to read. Its body fails with ErrNoNetwork if
// it breaks off or stalls.
func (c *Client) get(ctx context.Context, address *url.URL, byteRange string, read func(*http.Response) error) error {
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
	case status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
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

func (c *Client) fileURL(m *Model, f File) *url.URL {
	return c.endpoint.JoinPath(m.repo.name, "resolve", m.listing.Commit, (&url.URL{Path: f.Name}).EscapedPath())
}

// readerAt adapts a function to io.ReaderAt.
type readerAt func(p []byte, offset int64) (int, error)

func (r readerAt) ReadAt(p []byte, offset int64) (int, error) { return r(p, offset) }

func (c *Client) remoteFile(ctx context.Context, address *url.URL) io.ReaderAt {
	return readerAt(func(p []byte, offset int64) (n int, err error) {
		err = c.get(ctx, address, fmt.Sprintf("%d-%d", offset, offset+int64(len(p))-1), func(resp *http.Response) error {
			if resp.StatusCode != http.StatusPartialContent {
				if _, err := io.CopyN(io.Discard, resp.Body, offset); err != nil {
					return err
				}
			}
			n, err = io.ReadFull(resp.Body, p)
			return err
		})
		return n, err
	})
}
