// Package hub fetches models from the Hugging Face Hub into the standard cache,
// which it shares with huggingface_hub.
package hub

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The kinds of failure that a caller can advise on.
var (
	ErrNoNetwork = errors.New("the hub cannot be reached")
	ErrNotFound  = errors.New("not found on the hub")
	ErrGated     = errors.New("the hub refuses access")
)

// Client is one hub and one cache. It is safe for concurrent use.
type Client struct {
	// Notify hears of waits and of files that were done without. Calls may overlap.
	Notify func(message string)

	endpoint *url.URL
	cacheDir string
	offline  bool
	stall    time.Duration // the longest silence from a server
	backoff  time.Duration // the first pause between attempts
	pause    func(context.Context, time.Duration) error
	// impatient gives up at a request's first failure.
	impatient bool
	http      *http.Client
}

// FromEnv returns a client set up by the variables that huggingface_hub reads.
func FromEnv() (*Client, error) {
	endpoint, err := url.Parse(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return nil, errors.New("HF_ENDPOINT is not a web address: set it to one such as https://huggingface.co")
	}
	home := pathFromEnv("HF_HOME")
	if home == "" {
		home = inside(cmp.Or(pathFromEnv("XDG_CACHE_HOME"), inside(userHome(), ".cache")), "huggingface")
	}
	cacheDir := cmp.Or(pathFromEnv("HF_HUB_CACHE"), pathFromEnv("HUGGINGFACE_HUB_CACHE"), inside(home, "hub"))
	if cacheDir == "" {
		return nil, errors.New("there is no home folder to keep models in: set HF_HOME")
	}
	token := strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN")))
	if token == "" {
		saved, _ := os.ReadFile(cmp.Or(pathFromEnv("HF_TOKEN_PATH"), inside(home, "token"))) // most users have none
		token = strings.TrimSpace(strings.TrimPrefix(string(saved), "\ufeff"))
	}
	seconds, _ := strconv.ParseInt(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), 10, 32)
	if seconds <= 0 {
		seconds = 30
	}
	return &Client{
		Notify:   func(string) {},
		pause:    pause,
		endpoint: endpoint,
		cacheDir: cacheDir,
		offline:  slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(os.Getenv("HF_HUB_OFFLINE"))),
		stall:    time.Duration(seconds) * time.Second,
		backoff:  500 * time.Millisecond,
		http:     &http.Client{Transport: authorizer{endpoint, token}},
	}, nil
}

// CacheDir is the folder that holds the models.
func (c *Client) CacheDir() string { return c.cacheDir }

func userHome() string {
	home, _ := os.UserHomeDir()
	return home
}

func pathFromEnv(name string) string {
	if rest, ok := strings.CutPrefix(os.Getenv(name), "~/"); ok {
		return inside(userHome(), rest)
	}
	return os.Getenv(name)
}

// inside joins dir and name, but an unknown dir stays unknown.
func inside(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}
