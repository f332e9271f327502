package hub

import (
	"context"
	"fmt"
	"slices"
)

// Latest is Resolve at the hub's latest commit, whatever the cache has. Downloading it updates the model.
func (c *Client) Latest(ctx context.Context, name string) (*Model, error) {
	parsed, err := parseName(name)
	if err != nil {
		return nil, err
	}
	repo := repoCache{c.cacheDir, parsed.repo}
	m, err := c.latestModel(ctx, repo, parsed)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	// Once the branch has moved on, only a listing leads to what another program fetched before.
	if main := repo.mainCommit(); main != "" && main != m.listing.Commit && !hasCommit(repo.listings(), main) {
		_, _ = c.adopt(ctx, repo.readSnapshot(main)) // the hub may no longer have that commit
	}
	m.Name = name
	return m, nil
}

func hasCommit(listings []listing, commit string) bool {
	return slices.ContainsFunc(listings, func(l listing) bool { return l.Commit == commit })
}

// Variants returns each model that a repository has at its latest commit, and
// which of them the bare name stands for, if any. A name with a type gives that one alone.
func (c *Client) Variants(ctx context.Context, name string) (all []*Model, byDefault *Model, err error) {
	parsed, err := parseName(name)
	if err != nil {
		return nil, nil, err
	}
	repo := repoCache{c.cacheDir, parsed.repo}
	l, err := c.latestListing(ctx, repo)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	chosen, err := c.modelAt(ctx, repo, l, parsed)
	if err == nil && (parsed.tag != "" || chosen.entry() == "") {
		chosen.Name = name
		all = append(all, chosen)
	}
	if parsed.tag == "" {
		all = append(all, c.ggufVariants(ctx, repo, l)...)
	}
	if len(all) == 0 {
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	for _, m := range all {
		if err == nil && parsed.tag == "" && m.entry() == chosen.entry() {
			byDefault = m
		}
	}
	return all, byDefault, nil
}

func (c *Client) ggufVariants(ctx context.Context, repo repoCache, l listing) (all []*Model) {
	for _, set := range models(ggufSets(l.Files, repo.name)) {
		for _, name := range set.names(repo.name) {
			parsed, _ := parseName(name) // what fails here then fails the comparison
			if m, err := c.modelAt(ctx, repo, l, parsed); err == nil && m.entry() == set.files[0].Name {
				m.Name = name
				all = append(all, m)
				break
			}
		}
	}
	return all
}

func (c *Client) latestListing(ctx context.Context, repo repoCache) (listing, error) {
	commit, err := c.latestCommit(ctx, repo.name)
	if err != nil {
		return listing{}, err
	}
	return c.list(ctx, repo.name, commit)
}

func (c *Client) latestModel(ctx context.Context, repo repoCache, name modelName) (*Model, error) {
	l, err := c.latestListing(ctx, repo)
	if err != nil {
		return nil, err
	}
	return c.modelAt(ctx, repo, l, name)
}

// modelAt chooses from the latest listing, and reads any index of shards from the hub.
func (c *Client) modelAt(ctx context.Context, repo repoCache, l listing, name modelName) (*Model, error) {
	files, err := choose(l.Files, name, func(f File) ([]byte, error) {
		if f.Size > maxIndexBytes {
			return nil, fmt.Errorf("it has %d bytes, and the limit is %d", f.Size, maxIndexBytes)
		}
		text := make([]byte, f.Size)
		return text, c.readRange(ctx, c.fileURL(repo.name, l.Commit, f), text, 0)
	})
	if err == nil {
		err = checkDigests(files)
	}
	if err != nil {
		return nil, err
	}
	m := newModel(repo, l, slices.Clone(files))
	m.latest = true
	return m, nil
}
