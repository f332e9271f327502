package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Limits on what a hub may list.
const (
	maxPages     = 100
	maxFileBytes = 1 << 42
)

// File is one file of a model.
type File struct {
	Name string `json:"name"` // within the repository, with forward slashes
	Size int64  `json:"size"`
	// Digest names the file's blob: its SHA-256 if it is in Git LFS, else its
	// Git object id. It is empty if the file was found in another program's snapshot.
	Digest string `json:"digest"`
	Cached bool   `json:"-"`
}

// listing is a repository's files at one commit.
type listing struct {
	Commit string `json:"commit"`
	Files  []File `json:"files"`
}

var (
	digestPattern = regexp.MustCompile(`^[0-9a-f]{40}(?:[0-9a-f]{24})?$`)
	nextPattern   = regexp.MustCompile(`<([^>]+)>;\s*rel="next"`)
)

// isSafe reports whether f's name stays inside a snapshot on any system.
func (f File) isSafe() bool {
	return fs.ValidPath(f.Name) && filepath.IsLocal(f.Name) && !strings.ContainsAny(f.Name, `\:`) &&
		!strings.ContainsFunc(f.Name, unicode.IsControl) && f.Size >= 0 && f.Size <= maxFileBytes
}

func (c *Client) latestCommit(ctx context.Context, repo string) (string, error) {
	var info struct{ SHA string }
	if _, err := getJSON(ctx, c, c.endpoint.JoinPath("api/models", repo, "revision/main"), &info); err != nil {
		return "", err
	}
	if !digestPattern.MatchString(info.SHA) {
		return "", errors.New("the hub names no valid commit: check HF_ENDPOINT")
	}
	return info.SHA, nil
}

// list returns the files of a commit. Some mirrors list only branches, so the latest
// commit is then listed by that name. If the branch moves meanwhile, checksums fail.
func (c *Client) list(ctx context.Context, repo, commit string) (listing, error) {
	l, err := c.listRevision(ctx, repo, commit, commit)
	if errors.Is(err, ErrNotFound) {
		if latest, _ := c.latestCommit(ctx, repo); latest == commit {
			return c.listRevision(ctx, repo, commit, "main")
		}
	}
	return l, err
}

func (c *Client) listRevision(ctx context.Context, repo, commit, revision string) (listing, error) {
	l := listing{Commit: commit}
	page := c.endpoint.JoinPath("api/models", repo, "tree", revision)
	page.RawQuery = "recursive=true"
	for range maxPages {
		var entries []struct {
			Type, Path, OID string
			Size            int64
			LFS             *struct{ OID string }
		}
		header, err := getJSON(ctx, c, page, &entries)
		if err != nil {
			return listing{}, err
		}
		for _, entry := range entries {
			f := File{Name: entry.Path, Size: entry.Size, Digest: entry.OID}
			if entry.LFS != nil {
				f.Digest = entry.LFS.OID
			}
			if entry.Type == "file" && f.isSafe() {
				l.Files = append(l.Files, f)
			}
		}
		link := nextPattern.FindStringSubmatch(header.Get("Link"))
		if link == nil {
			return l, nil
		}
		next, err := url.Parse(link[1])
		if err != nil {
			return listing{}, fmt.Errorf("the hub's link to more files: %w", err)
		}
		page.RawQuery = next.RawQuery // a mirror passes on links to the host that it mirrors
	}
	return listing{}, fmt.Errorf("the repository lists more than %d pages of files", maxPages)
}

func checkDigests(files []File) error {
	i := slices.IndexFunc(files, func(f File) bool { return !digestPattern.MatchString(f.Digest) })
	switch {
	case i < 0:
		return nil
	case strings.HasPrefix(files[i].Digest, "*"): // hidden from those without access
		return errGatedAdvice
	}
	return fmt.Errorf("the hub gives no valid checksum for %s", files[i].Name)
}
